package member

import (
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"

	"github.com/activemsg/activemsg/internal/errs"
)

// An agreement is led by the lowest member that is not down. The others tell it
// that they are ready, and it tells them the same; once it has heard from every
// member that is not down, it decides. Whoever has a decision gives it to all
// who say that they are ready, so a new leader learns of its predecessor's
// decision, if any survivor has it, before it could make another. To leave out a
// member that may be alive takes one more exchange: see drop.go.
//
// A decided agreement is kept for that, with nothing but its decision.
type agreement struct {
	id      agreementID
	ready   map[int]bool
	doubted bool   // by a member that is ready
	decided []byte // the decision record

	// These are set while this rank takes part.
	members, electorate []int
	leader              int      // the latest leader that this rank knows of, or -1
	waiting             []func() // for the decision
	asked               []byte   // on the leader, the members that it has asked the others to drop
	toDrop              []byte   // on the others, the leader's request, until it is answered
}

type agreementID struct {
	team  uint64
	round uint32
}

// A Poll is the question of who is left of a team. Its members all ask the same.
type Poll struct {
	Team    uint64
	Members []int // job ranks, this one among them
	// Of the Electorate's ranks that are not known to have exited, more than half
	// must survive. If it is empty, any number will do.
	Electorate []int
}

// An Outcome is the answer to a Poll, which is the same on every survivor.
type Outcome struct {
	Survivors []int  // the members that took part and were not down, in their order
	Round     uint32 // new for the team
	Err       error  // matches errs.ErrNoMajority if they may not go on
}

// Enter has this rank take part in the team's present agreement, and calls done with its
// outcome. Until that is accepted, each call for the team waits for the same one.
func (m *Machine) Enter(poll Poll, done func(Outcome)) {
	a := m.agreement(agreementID{poll.Team, m.rounds[poll.Team]})
	tell := func() {
		o := Outcome{Round: a.id.round}
		o.Survivors, _ = split(poll.Members, a.decided)
		if lacking := votesLacking(a.decided); lacking > 0 {
			o.Err = fmt.Errorf("%w: only %s can be reached, %d too few; the others are not known to have exited, and may be going on, or have gone on, as the job",
				errs.ErrNoMajority, errs.Ranks(o.Survivors), lacking)
		}
		done(o)
	}
	if a.decided != nil {
		tell()
		return
	}
	a.waiting = append(a.waiting, tell)
	if a.members == nil {
		a.members, a.electorate, m.undecided = poll.Members, poll.Electorate, append(m.undecided, a)
		a.asked = make([]byte, bitmapSize(len(a.members)))
		m.followUp()
	}
}

// Accept says that the program has an outcome, so that the team's next agreement is a new one.
func (m *Machine) Accept(team uint64, round uint32) { m.rounds[team] = max(m.rounds[team], round+1) }

// Awaited says what the team's present agreement waits for.
func (m *Machine) Awaited(team uint64) string {
	switch a := m.agreement(agreementID{team, m.rounds[team]}); {
	case a.decided != nil:
		return "the outcome, which has just been decided"
	case m.holding():
		return "a rank that was given up, and may be alive, to stop counting on this one, which takes half the heartbeat time"
	case a.leader == m.rank && slices.Max(a.asked) > 0:
		return errs.Ranks(m.missing(a)) + " to give up the members that are left out and may be alive, which takes up to half the heartbeat time"
	case a.leader == m.rank:
		return errs.Ranks(m.missing(a))
	default:
		return fmt.Sprintf("rank %d, which leads the agreement and waits for all survivors", a.leader)
	}
}

func (m *Machine) agreement(id agreementID) *agreement {
	a := m.agreements[id]
	if a == nil {
		a = &agreement{id: id, ready: map[int]bool{}, leader: -1}
		m.agreements[id] = a
	}
	return a
}

func (m *Machine) ready(from int, id agreementID, doubts bool) {
	a := m.agreement(id)
	if a.decided != nil {
		m.network.Send(from, a.decided)
		return
	}
	a.ready[from], a.doubted = true, a.doubted || doubts
}

// advance picks a new leader if the last is down. On the leader, it decides once
// every living member is ready.
func (m *Machine) advance(a *agreement) {
	if a.decided != nil {
		return
	}
	if a.leader < 0 || m.isDown(a.leader) {
		a.leader = a.members[slices.IndexFunc(a.members, func(rank int) bool { return !m.isDown(rank) })]
		a.toDrop = nil
		record := m.encodeReady(a)
		for _, rank := range a.members {
			if rank != m.rank && (rank == a.leader || a.leader == m.rank) {
				m.network.Send(rank, record)
			}
		}
	}
	m.answerDrop(a)
	// The count spares the leader a pass over the members for each of them.
	if a.leader != m.rank || len(a.ready)+len(m.fates)+1 < len(a.members) || len(m.missing(a)) > 0 {
		return
	}
	decision := m.propose(a)
	// A rank that is yet found to have exited has no vote, so a lack of votes waits for that.
	if goesOn := votesLacking(decision) == 0; goesOn && m.allHaveDropped(a) || !goesOn && len(m.checking) == 0 {
		m.decide(a, decision)
	}
}

func (m *Machine) missing(a *agreement) []int {
	var missing []int
	for _, rank := range a.members {
		if rank != m.rank && !a.ready[rank] && !m.isDown(rank) {
			missing = append(missing, rank)
		}
	}
	return missing
}

// propose returns the decision record for the members that are alive now.
func (m *Machine) propose(a *agreement) []byte {
	bitmap, survivors := bitmapOf(a.members, func(rank int) bool { return !m.isDown(rank) }), 0
	for _, b := range bitmap {
		survivors += bits.OnesCount8(b)
	}
	lacking := m.lackingVotes(a.electorate, survivors, a.doubted || m.doubts(a.members))
	return append(le.AppendUint32(a.id.encode(decisionRecord), uint32(lacking)), bitmap...)
}

// lackingVotes returns how many more survivors would make a majority of the electorate.
func (m *Machine) lackingVotes(electorate []int, survivors int, doubted bool) int {
	electors := 0
	for _, rank := range electorate {
		if fate := m.fates[rank]; fate != Exited && fate != Finished && (fate != Vanished || doubted) {
			electors++
		}
	}
	return max(0, electors/2+1-survivors)
}

// adopt accepts a peer's decision, or declares the peer dead if it fits no agreement.
func (m *Machine) adopt(from int, decision []byte) {
	a := m.agreements[decodeID(decision)]
	if a != nil && a.decided != nil {
		return
	}
	if a != nil && a.members != nil && len(decision) == decisionSize+bitmapSize(len(a.members)) {
		if survivors, _ := split(a.members, decision); slices.Contains(survivors, m.rank) {
			delete(a.ready, from)
			m.decide(a, decision)
			return
		}
	}
	m.declareDead(from, Rejected, fmt.Errorf("%w: it sent rank %d a decision that fits no agreement", errs.ErrCorrupt, m.rank))
}

func (m *Machine) decide(a *agreement, decision []byte) {
	ended := *a
	*a = agreement{id: a.id, decided: decision}
	m.undecided = slices.DeleteFunc(m.undecided, func(other *agreement) bool { return other == a })
	_, left := split(ended.members, decision)
	for _, rank := range left {
		// If the team goes on, such a rank has ended, or this one would have been asked to drop it.
		if !m.isDown(rank) && votesLacking(decision) == 0 {
			m.declareDead(rank, m.fateOfEnded(rank), errLeftOut)
		}
	}
	for _, rank := range slices.Sorted(maps.Keys(ended.ready)) {
		m.network.Send(rank, decision)
	}
	for _, tell := range ended.waiting {
		tell()
	}
	m.followUp()
}

var errLeftOut = errors.New("the survivors have agreed to go on without it")

func split(members []int, decision []byte) (survivors, left []int) {
	for i, rank := range members {
		if decision[decisionSize+i/8]&(1<<(i%8)) != 0 {
			survivors = append(survivors, rank)
		} else {
			left = append(left, rank)
		}
	}
	return survivors, left
}
