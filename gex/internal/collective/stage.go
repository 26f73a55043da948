package collective

import (
	"slices"
	"unsafe"

	"github.com/activemsg/activemsg/gex/internal/collective/schedule"
)

// A stage is one movement of data, with the types taken away. A rank that has
// nothing to give or to get has an empty src or dst.
type stage struct {
	shape    Op // OpBarrier, or a collective of fixed lengths
	root     int
	n, width int // elements in a block or a vector, and bytes in an element
	dst, src []byte
	operator Operator
}

// summarySize returns the bytes that the stage would put on the opening
// exchange, where everyone learns everything.
func (s *stage) summarySize(size int) int {
	bytes := s.n * s.width
	switch s.shape {
	case OpGather, OpScatter, OpAllGather, OpReduceScatter, OpScan:
		return bytes * size
	case OpAllToAll:
		return bytes * size * size
	}
	return bytes
}

// piggybacks reports whether the data is small enough to travel in the records of
// the opening exchange, in a team of the given size.
func (s *stage) piggybacks(size int) bool { return s.summarySize(size) <= maxBody }

// takeResult takes this rank's result from the summary of the whole team.
func (t *Team) takeResult(s *stage) error {
	all, bytes := t.record.body(), s.n*s.width
	if len(all) != s.summarySize(t.Size()) {
		return corrupt("a summary of the wrong length")
	}
	switch s.shape {
	case OpScatter, OpReduceScatter:
		copy(s.dst, all[t.rank*bytes:])
	case OpAllToAll:
		for from := range t.Size() {
			copy(s.dst[from*bytes:][:bytes], all[(from*t.Size()+t.rank)*bytes:])
		}
	case OpScan:
		t.mover.load(s)
		t.mover.bufs[schedule.Tmp] = all
		t.mover.plan.Prefixes(s.n)
		copy(s.dst, all[t.rank*bytes:])
		return t.mover.unload()
	default:
		copy(s.dst, all)
	}
	return nil
}

// move runs the schedule of a stage that is too large to piggyback.
func (m *mover) move(s *stage) error {
	m.load(s)
	if s.shape != OpBroadcast && !s.overlapsWell(m.plan.Rank) {
		m.bufs[schedule.Src] = slices.Clone(s.src)
	}
	switch p := &m.plan; s.shape {
	case OpBroadcast:
		p.Broadcast(s.n, s.root)
	case OpGather:
		p.Gather(schedule.Equal(s.n), s.root)
	case OpScatter:
		p.Scatter(schedule.Equal(s.n), s.root)
	case OpAllGather:
		p.AllGather(schedule.Equal(s.n))
	case OpAllToAll:
		p.AllToAll(s.n)
	case OpReduce:
		p.Reduce(s.n, s.root)
	case OpAllReduce:
		p.AllReduce(s.n)
	case OpReduceScatter:
		p.ReduceScatter(s.n)
	case OpScan:
		p.Scan(s.n)
	}
	return m.unload()
}

// overlapsWell reports whether src and dst are apart, or overlap in the one way
// that the schedule allows.
func (s *stage) overlapsWell(rank int) bool {
	address := func(b []byte) int { return int(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }
	offset, own := address(s.src)-address(s.dst), rank*s.n*s.width
	if len(s.src) == 0 || len(s.dst) == 0 || offset >= len(s.dst) || -offset >= len(s.src) {
		return true
	}
	switch s.shape {
	case OpGather, OpAllGather:
		return offset == own
	case OpScatter, OpReduceScatter:
		return -offset == own
	}
	return offset == 0 && s.shape != OpAllToAll
}
