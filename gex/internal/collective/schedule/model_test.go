package schedule

import (
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"unsafe"
)

// A value stands for an element. join neither commutes nor associates, so two
// values are equal only if they came from the same tree over the same inputs.
type value = uint32

func join(left, right value) value {
	x := (uint64(left)<<32 | uint64(right)) * 0x9e3779b97f4a7c15
	x = (x ^ x>>29) * 0xbf58476d1ce4e5b9
	return value(x >> 32)
}

func input(rank, i int) value { return join(value(rank+1), value(i)) }

// reduced is the documented tree, written without the package's help, over the
// ranks up to last.
func reduced(size, last, i int) value {
	pairs := size - 1<<(bits.Len(uint(size))-1)
	var level []value
	for r := 0; r <= last; r++ {
		if r < 2*pairs && r%2 == 1 {
			level[len(level)-1] = join(level[len(level)-1], input(r, i))
		} else {
			level = append(level, input(r, i))
		}
	}
	for len(level) > 1 {
		next := level[:0]
		for pair := range slices.Chunk(level, 2) {
			if len(pair) == 2 {
				next = append(next, join(pair[0], pair[1]))
			} else {
				next = append(next, pair[0])
			}
		}
		level = next
	}
	return level[0]
}

// cost is a Machine that only counts: rounds with a transfer, and elements.
type cost struct {
	rounds, sent, received, tmp int
	active                      bool
}

func (c *cost) Reserve(n int)        { c.tmp = n }
func (c *cost) Send(_ int, s Span)   { c.sent += s.Len(); c.active = c.active || s.Len() > 0 }
func (c *cost) Recv(_ int, s Span)   { c.received += s.Len(); c.active = c.active || s.Len() > 0 }
func (c *cost) Copy(_, _ Span)       {}
func (c *cost) Combine(_, _, _ Span) {}
func (c *cost) Wait() {
	if c.active {
		c.rounds++
	}
	c.active = false
}

// A model runs every rank's schedule under the strictest reading of Machine: a
// transfer happens only when both ends have asked for it, and touching a span
// that a transfer owns is a fault.
type model struct {
	ranks        []*rank
	sends, recvs map[[2]int][][]value // by sender and receiver
	ready        []*rank
}

type rank struct {
	*model
	id                int
	bufs              [3][]value
	sending, arriving [][]value
	open              int
	yield             func(struct{}) bool
	resume            func() (struct{}, bool)
	waiting, done     bool
}

func overlap(a, b []value) bool {
	start := func(s []value) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(s))) }
	return len(a) > 0 && len(b) > 0 && start(a) < start(b)+4*uintptr(len(b)) && start(b) < start(a)+4*uintptr(len(a))
}

func (r *rank) must(ok bool, what string) {
	if !ok {
		panic(fmt.Sprintf("rank %d: %s", r.id, what))
	}
}

func (r *rank) read(s Span) []value {
	if s.Len() == 0 {
		return nil
	}
	r.must(s.Hi <= len(r.bufs[s.Buf]), "span out of range")
	data := r.bufs[s.Buf][s.Lo:s.Hi]
	for _, owned := range r.arriving {
		r.must(!overlap(data, owned), "uses a span that is being received")
	}
	return data
}

func (r *rank) write(s Span) []value {
	data := r.read(s)
	r.must(s.Buf != Src, "writes Src")
	for _, owned := range r.sending {
		r.must(!overlap(data, owned), "writes a span that is being sent")
	}
	return data
}

func (r *rank) Reserve(n int) { r.bufs[Tmp] = make([]value, n) }

func (r *rank) Send(to int, s Span) {
	if data := r.read(s); data != nil {
		r.sending = append(r.sending, data)
		r.post(r.sends, [2]int{r.id, to}, data)
	}
}

func (r *rank) Recv(from int, s Span) {
	if data := r.write(s); data != nil {
		r.arriving = append(r.arriving, data)
		r.post(r.recvs, [2]int{from, r.id}, data)
	}
}

func (r *rank) post(queues map[[2]int][][]value, pair [2]int, data []value) {
	r.must(pair[0] != pair[1], "transfers to itself")
	r.open++
	queues[pair] = append(queues[pair], data)
	if len(r.sends[pair]) == 0 || len(r.recvs[pair]) == 0 {
		return
	}
	take := func(queues map[[2]int][][]value) []value {
		head := queues[pair][0]
		if queues[pair] = queues[pair][1:]; len(queues[pair]) == 0 {
			delete(queues, pair)
		}
		return head
	}
	from, to := take(r.sends), take(r.recvs)
	r.must(len(from) == len(to), "lengths differ")
	copy(to, from)
	for _, id := range pair {
		end := r.ranks[id]
		if end.open--; end.open == 0 && end.waiting {
			r.ready = append(r.ready, end)
		}
	}
}

func (r *rank) Wait() {
	if r.open > 0 {
		r.waiting = true
		r.yield(struct{}{})
		r.waiting = false
	}
	r.sending, r.arriving = r.sending[:0], r.arriving[:0]
}

func (r *rank) Copy(dst, src Span) {
	r.must(dst.Len() == src.Len(), "lengths differ")
	copy(r.write(dst), r.read(src))
}

func (r *rank) Combine(dst, left, right Span) {
	d, a, b := r.write(dst), r.read(left), r.read(right)
	r.must(len(a) == len(d) && len(b) == len(d), "lengths differ")
	r.must((!overlap(d, a) || &d[0] == &a[0]) && (!overlap(d, b) || &d[0] == &b[0]), "partial overlap")
	for i := range d {
		d[i] = join(a[i], b[i])
	}
}

// simulate runs a schedule on every rank and returns each one's Dst.
func simulate(size int, tuning Tuning, buffers func(rank int) (src, dst []value), run func(*Plan)) [][]value {
	m := &model{sends: map[[2]int][][]value{}, recvs: map[[2]int][][]value{}}
	for id := range size {
		r := &rank{model: m, id: id}
		r.bufs[Src], r.bufs[Dst] = buffers(id)
		r.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
			r.yield = yield
			run(&Plan{Machine: r, Tuning: tuning, Rank: id, Size: size, Width: 1})
			r.done = len(r.sending)+len(r.arriving) == 0
		})
		m.ranks = append(m.ranks, r)
	}
	for m.ready = slices.Clone(m.ranks); len(m.ready) > 0; {
		r := m.ready[0]
		m.ready = m.ready[1:]
		r.resume()
	}
	results := make([][]value, size)
	for id, r := range m.ranks {
		r.must(r.done, "is stuck, or ended without a Wait")
		results[id] = r.bufs[Dst]
	}
	return results
}
