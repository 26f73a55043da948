// Package schedule holds the algorithms of the collectives. A schedule says
// what one rank sends, receives, copies and combines, by calling a Machine; it
// does no I/O and never sees data, so a test can run thousands of ranks.
//
// Every reduction follows the one Tree, whichever algorithm its size selects.
package schedule

// A Buffer names memory of the rank that runs a schedule.
type Buffer uint8

// The buffers. Src is only read. A schedule's comment says how Src and Dst may
// overlap.
const (
	Src Buffer = iota
	Dst
	Tmp
)

// A Span is the elements [Lo, Hi) of a buffer.
type Span struct {
	Buf    Buffer
	Lo, Hi int
}

// Len returns the number of elements.
func (s Span) Len() int { return s.Hi - s.Lo }

func (b Buffer) at(lo, n int) Span { return Span{b, lo, lo + n} }

// part returns the elements [lo, hi) of s.
func (s Span) part(lo, hi int) Span { return Span{s.Buf, s.Lo + lo, s.Lo + hi} }

// A Machine carries out one rank's schedule.
//
// The k-th Send from a to b matches the k-th Recv at b from a, and has the same
// length. Empty spans are skipped. A transfer owns its span until the next
// Wait, and a Send need not finish before its Recv has been called.
type Machine interface {
	// Reserve makes Tmp n elements long. It comes before any use of Tmp.
	Reserve(n int)
	Send(to int, s Span)
	Recv(from int, s Span)
	// Wait ends a round: it returns when all transfers have finished.
	Wait()
	Copy(dst, src Span)
	// Combine sets dst[i] = left[i] ∘ right[i]. dst is one of the two or
	// overlaps neither.
	Combine(dst, left, right Span)
}

// Tuning holds the sizes, in bytes, at which the algorithms change.
type Tuning struct {
	// Block is the share per rank from which data goes straight to its owner
	// rather than through a logarithmic number of rounds.
	Block int
	// Swap is the same for an all-to-all, where forwarding costs more.
	Swap int
	// Segment is how much a pipelined reduction handles in one round.
	Segment int
}

// Default returns the tuning that the runtime uses. Smaller segments would fit a
// nearer cache, but each costs a wait for every peer, and measure slower.
func Default() Tuning { return Tuning{Block: 8 << 10, Swap: 256, Segment: 1 << 20} }

// window is the number of peers that a direct algorithm deals with in a round.
const window = 16

// A Plan is one rank's view of one collective. Counts are in elements.
type Plan struct {
	Machine
	Tuning
	Rank, Size int
	// Width is the size of an element in bytes.
	Width int
}

// large reports whether n elements are worth sharing out among all ranks.
func (p *Plan) large(n int) bool { return n*p.Width/p.Size >= p.Block }

// ahead returns the rank d places after this one, in a circle; |d| <= Size.
func (p *Plan) ahead(d int) int { return (p.Rank + d + p.Size) % p.Size }

// eachPeer pairs this rank with every other, so that whoever is `to` here has
// this rank as `from` in the same round. It ends with a Wait.
func (p *Plan) eachPeer(transfer func(to, from int)) {
	for d := 1; d < p.Size; d++ {
		transfer(p.ahead(d), p.ahead(-d))
		if d%window == 0 || d == p.Size-1 {
			p.Wait()
		}
	}
}

// Blocks divides a vector into consecutive blocks, one for each rank.
type Blocks struct {
	each, longer int // the first `longer` blocks have each+1 elements
	starts       []int
}

// Equal returns blocks of n elements each.
func Equal(n int) Blocks { return Blocks{each: n} }

// Varying returns blocks of the given lengths.
func Varying(lengths []int) Blocks {
	starts := make([]int, len(lengths)+1)
	for i, n := range lengths {
		starts[i+1] = starts[i] + n
	}
	return Blocks{starts: starts}
}

// share divides n elements into k blocks as evenly as possible.
func share(n, k int) Blocks { return Blocks{each: n / k, longer: n % k} }

// Start returns the number of elements before block i.
func (b Blocks) Start(i int) int {
	if b.starts != nil {
		return b.starts[i]
	}
	return i*b.each + min(i, b.longer)
}

// Len returns the length of block i.
func (b Blocks) Len(i int) int { return b.Start(i+1) - b.Start(i) }

// in returns the blocks [lo, hi) of buf.
func (b Blocks) in(buf Buffer, lo, hi int) Span { return Span{buf, b.Start(lo), b.Start(hi)} }
