package schedule

import "math/bits"

// A Tree is the order in which every reduction over a team combines its ranks.
//
// With P the largest power of two not above the team's size N, it is the perfect
// binary tree over P slots. The first N-P slots hold two neighbouring ranks,
// which combine first; the others hold one. For six ranks:
//
//	((x0 ∘ x1) ∘ (x2 ∘ x3)) ∘ (x4 ∘ x5)
//
// A scan gives rank r the same tree with the ranks after r left out.
type Tree struct {
	slots, pairs int
}

// NewTree returns the tree of a team of size ranks.
func NewTree(size int) Tree {
	slots := 1 << (bits.Len(uint(size)) - 1)
	return Tree{slots: slots, pairs: size - slots}
}

// first returns the first rank of a slot, which acts for it. first(slots) is
// the team's size.
func (t Tree) first(slot int) int { return slot + min(slot, t.pairs) }

func (t Tree) slot(rank int) int {
	if rank < 2*t.pairs {
		return rank / 2
	}
	return rank - t.pairs
}

// leads and follows report whether rank is the first or the second of a pair.
func (t Tree) leads(rank int) bool   { return rank < 2*t.pairs && rank%2 == 0 }
func (t Tree) follows(rank int) bool { return rank < 2*t.pairs && rank%2 == 1 }

// Split returns where the subtree over the ranks [lo, hi) divides into two.
func (t Tree) Split(lo, hi int) int {
	if hi-lo == 2 {
		return lo + 1
	}
	return t.first((t.slot(lo) + t.slot(hi)) / 2)
}

// A Step is one round of the opening exchange, in which every rank learns a
// summary of what all ranks brought.
type Step struct {
	Peer int
	// Round is the same number at both ends, and differs between the steps in
	// which a rank receives.
	Round int
	// Send says that this rank first sends its summary to Peer.
	Send bool
	// Merge says what becomes of the summary that Peer sends.
	Merge Merge
}

// Merge places a peer's summary relative to one's own.
type Merge uint8

// The ways to merge.
const (
	None    Merge = iota // the peer sends nothing
	Before               // it covers the ranks just before ours
	After                // it covers the ranks just after ours
	Replace              // it covers the whole team
)

// MaxRounds is more than any Step.Round, and than the depth of any tree.
const MaxRounds = 34

// Opening returns rank's part in the exchange that starts every collective:
// recursive doubling along the tree. It depends on nothing but the team's size,
// so ranks that disagree about the call still meet. No rank sends twice to the
// same peer, and none finishes before all have begun.
func (t Tree) Opening(rank int) []Step {
	last := bits.Len(uint(t.slots))
	if t.follows(rank) {
		return []Step{{Peer: rank - 1, Send: true}, {Peer: rank - 1, Round: last, Merge: Replace}}
	}
	var steps []Step
	if t.leads(rank) {
		steps = append(steps, Step{Peer: rank + 1, Merge: After})
	}
	slot := t.slot(rank)
	for round, d := 1, 1; d < t.slots; round, d = round+1, 2*d {
		merge := After
		if slot&d != 0 {
			merge = Before
		}
		steps = append(steps, Step{Peer: t.first(slot ^ d), Round: round, Send: true, Merge: merge})
	}
	if t.leads(rank) {
		steps = append(steps, Step{Peer: rank + 1, Round: last, Send: true})
	}
	return steps
}

// MaxDirect is the largest team for which DirectOpening is worth its records.
const MaxDirect = 8

// DirectOpening is Opening in one round: each rank sends what it brought to every
// other, and lines up theirs. So a rank has to run only once, which counts when
// ranks share cores.
func DirectOpening(size, rank int) (steps []Step) {
	for d := 1; d < size; d++ {
		peer := (rank + d) % size
		steps = append(steps, Step{Peer: peer, Round: rank ^ peer, Send: true})
	}
	for peer := rank - 1; peer >= 0; peer-- {
		steps = append(steps, Step{Peer: peer, Round: rank ^ peer, Merge: Before})
	}
	for peer := rank + 1; peer < size; peer++ {
		steps = append(steps, Step{Peer: peer, Round: rank ^ peer, Merge: After})
	}
	return steps
}
