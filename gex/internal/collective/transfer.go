package collective

import (
	"encoding/binary"
	"slices"
	"sort"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex/internal/collective/schedule"
	"github.com/activemsg/activemsg/internal/plain"
)

// keptScratch is the most scratch memory that a team keeps between collectives.
const keptScratch = 1 << 20

// A mover is the schedule.Machine that moves real data.
//
// A small transfer goes at once, in a record. For a large one the receiver posts
// a ticket when it is ready, and the sender then pushes straight into the
// destination. Both kinds of record become notes, which the link's reader only
// queues and the team's owner matches. Each pair numbers its transfers, so
// records may arrive in any order.
type mover struct {
	team  *Team
	plan  schedule.Plan
	ready func() bool

	// Only the team's owner uses these. After the first error, every method does nothing.
	err      error
	bufs     [3][]byte
	parts    [][]byte // if set, Src is these, which are the blocks of layout
	layout   schedule.Blocks
	operator Operator
	scratch  []byte
	record   header
	counts   []struct{ sent, received uint64 } // by rank
	waiting  []transfer                        // transfers whose note has not come yet

	fresh atomic.Bool // notes has grown
	// Guarded by team.mu.
	notes []note
	spare [][]byte
}

// A key pairs a note with the transfer that needs it.
type key struct {
	kind  kind
	peer  int
	index uint64
}

type transfer struct {
	key
	data []byte
}

type note struct {
	key
	body []byte
}

func (m *mover) init(t *Team) {
	m.team = t
	m.plan = schedule.Plan{Machine: m, Tuning: schedule.Default(), Rank: t.rank, Size: t.Size()}
	m.ready = func() bool {
		return m.fresh.Load() || len(m.waiting) == 0 && t.port.Settled() || t.failure(m.needs) != nil
	}
}

func (m *mover) load(s *stage) {
	if m.counts == nil {
		m.counts = make([]struct{ sent, received uint64 }, m.plan.Size)
	}
	m.bufs = [3][]byte{schedule.Src: s.src, schedule.Dst: s.dst}
	m.plan.Width, m.operator = s.width, s.operator
}

// unload lets go of the caller's memory and returns the first error.
func (m *mover) unload() error {
	clear(m.waiting[:cap(m.waiting)])
	m.bufs, m.parts, m.layout, m.operator = [3][]byte{}, nil, schedule.Blocks{}, nil
	if len(m.scratch) > keptScratch {
		m.scratch = nil
	}
	return m.err
}

func (m *mover) bytes(s schedule.Span) []byte {
	if m.err != nil || s.Len() == 0 {
		return nil
	}
	buf := m.bufs[s.Buf]
	if s.Buf == schedule.Src && m.parts != nil {
		return m.parts[sort.Search(len(m.parts), func(i int) bool { return m.layout.Start(i+1) > s.Lo })]
	}
	return buf[s.Lo*m.plan.Width : s.Hi*m.plan.Width]
}

func (m *mover) Reserve(n int) {
	n *= m.plan.Width
	if len(m.scratch) < n {
		m.scratch = plain.SliceBytes(make([]uint64, (n+7)/8))
	}
	m.bufs[schedule.Tmp] = m.scratch
}

func (m *mover) Copy(dst, src schedule.Span) { copy(m.bytes(dst), m.bytes(src)) }

func (m *mover) Combine(dst, left, right schedule.Span) {
	if d := m.bytes(dst); d != nil {
		m.operator.combine(d, m.bytes(left), m.bytes(right))
	}
}

func (m *mover) Send(to int, s schedule.Span) {
	data := m.bytes(s)
	if data == nil {
		return
	}
	m.counts[to].sent++
	if index := m.counts[to].sent; len(data) <= maxBody {
		m.post(to, kindData, index, data)
	} else {
		m.waiting = append(m.waiting, transfer{key{kindReady, to, index}, data})
	}
}

func (m *mover) Recv(from int, s schedule.Span) {
	data := m.bytes(s)
	if data == nil {
		return
	}
	m.counts[from].received++
	index := m.counts[from].received
	if len(data) <= maxBody {
		m.waiting = append(m.waiting, transfer{key{kindData, from, index}, data})
		return
	}
	var body [16]byte
	binary.LittleEndian.PutUint64(body[:], m.team.port.Expect(m.team.members[from], data))
	binary.LittleEndian.PutUint64(body[8:], uint64(len(data)))
	m.post(from, kindReady, index, body[:])
}

func (m *mover) post(to int, k kind, index uint64, body []byte) {
	t := m.team
	m.record = append(startRecord(m.record, k, 0, t.id, t.number, index), body...)
	t.port.Post(t.members[to], m.record)
}

func (m *mover) Wait() {
	if m.err == nil { // the port looks only when it has to wait
		m.err = m.team.ctx.Err()
	}
	for m.err == nil {
		m.match()
		if m.err != nil || len(m.waiting) == 0 && m.team.port.Settled() {
			break
		}
		// A peer's notes come before its departure, so look for them afterwards.
		if err := m.team.failure(m.needs); err != nil && !m.fresh.Load() {
			m.err = err
		} else {
			m.err = m.team.port.Wait(m.team.ctx, m.ready)
		}
	}
	m.waiting = m.waiting[:0]
}

// needs reports whether the round waits for a job rank.
func (m *mover) needs(jobRank int) bool {
	return m.team.port.Busy(jobRank) || slices.ContainsFunc(m.waiting, func(w transfer) bool { return m.team.members[w.peer] == jobRank })
}

// match serves the transfers whose notes have come.
func (m *mover) match() {
	m.fresh.Store(false)
	m.waiting = slices.DeleteFunc(m.waiting, func(w transfer) bool {
		var ready [16]byte
		into := ready[:]
		if w.kind == kindData {
			into = w.data
		}
		found, fits := m.take(w.key, into)
		switch {
		case !found:
		case !fits || w.kind == kindReady && binary.LittleEndian.Uint64(ready[8:]) != uint64(len(w.data)):
			m.err = m.team.blame(w.peer, "a transfer of the wrong length")
		case w.kind == kindReady:
			m.team.port.Push(m.team.members[w.peer], binary.LittleEndian.Uint64(ready[:]), w.data)
		}
		return found
	})
}

func (m *mover) take(k key, into []byte) (found, fits bool) {
	m.team.mu.Lock()
	defer m.team.mu.Unlock()
	at := slices.IndexFunc(m.notes, func(n note) bool { return n.key == k })
	if at < 0 {
		return false, false
	}
	body := m.notes[at].body
	copy(into, body)
	m.notes = slices.Delete(m.notes, at, at+1)
	if len(m.spare) < 16 {
		m.spare = append(m.spare, body)
	}
	return true, len(body) == len(into)
}

func (t *Team) queueTransferRecord(peer int, h header) error {
	m := &t.mover
	t.mu.Lock()
	// No schedule has more than a few transfers under way between two ranks.
	if len(m.notes) >= 8*t.Size() {
		t.mu.Unlock()
		return corrupt("more transfers than any collective makes")
	}
	var body []byte
	if n := len(m.spare); n > 0 {
		body, m.spare = m.spare[n-1][:0], m.spare[:n-1]
	}
	m.notes = append(m.notes, note{key{h.kind(), peer, h.word()}, append(body, h.body()...)})
	t.mu.Unlock()
	m.fresh.Store(true)
	t.port.Wake()
	return nil
}
