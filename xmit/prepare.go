package xmit

import (
	"unsafe"

	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/outbuf"
)

// Prepared is a message that has its place in a pair's order, and is being
// filled. It ends with one call of Commit or Cancel.
type Prepared struct {
	Payload []byte
	pair    *Pair
	head    wire.Head // without the payload
	space   outbuf.Reservation
}

// Prepare is the first half of Send, for a payload of up to size bytes that the
// caller writes afterwards. It always reserves in an outbuf, since a reservation in
// the ring would hold up every pair.
func (r *Route) Prepare(h wire.Head, id uint64, header []byte, size int, spill Spill) (Prepared, error) {
	o, q := r.Outbox, r.Pair
	m, whole := Prepared{pair: q, head: h}, h.Grow(size).Size()

	o.mu.Lock()
	defer o.mu.Unlock()
	overflow, err := r.admit(spill)
	if err != nil {
		return Prepared{}, err
	}
	var fits bool
	if q.tail != nil {
		m.space, fits = q.tail.Reserve(whole)
	}
	if !fits {
		q.renewTail()
		m.space, _ = q.tail.Reserve(whole)
	}
	q.extendRun()
	copy(m.space.Bytes[putHead(unsafe.Pointer(&m.space.Bytes[0]), h, id):], header)
	m.Payload = m.space.Bytes[h.Size():][:size:size]
	q.charge(wire.Cost(whole))
	q.spill(overflow, whole)
	o.stats.Sent++ // quiescence waits for the message from now on
	return m, nil
}

// Commit sends the first n bytes of the payload. It fails only if the outbox has.
func (m *Prepared) Commit(n int) error {
	m.head.Grow(n).Put(m.space.Bytes)
	m.space.Commit(m.head.Grow(n).Size())
	return m.end(func(s *Stats) {
		s.count(m.head, n)
		s.Queued++
	})
}

// Cancel gives the message's place up.
func (m *Prepared) Cancel() {
	m.space.Cancel()
	_ = m.end(func(*Stats) {}) // nothing was to arrive
}

func (m *Prepared) end(count func(*Stats)) error {
	o := m.pair.outbox
	o.mu.Lock()
	defer o.unlock()
	o.stats.Sent--
	count(&o.stats)
	err := o.err
	m.pair.resume(Adaptive)
	return err
}

// SendBuffer is Send for a record that the caller has built at the start of an outbuf of
// its own, all but the head and the id. Unlike a prepared message, it holds no place in
// the order while it is being filled. On success the pair takes over the caller's use of buf.
func (r *Route) SendBuffer(h wire.Head, id uint64, buf *outbuf.Buf, record []byte, spill Spill, mode Mode) error {
	o, q := r.Outbox, r.Pair
	size := len(record) - h.Size()
	h = h.Grow(size)
	putHead(unsafe.Pointer(&record[0]), h, id)

	o.mu.Lock()
	defer o.unlock()
	overflow, err := r.admit(spill)
	if err != nil {
		return err
	}
	q.enqueue(entry{buf: buf, end: h.Size(), before: q.spent})
	q.charge(wire.Cost(h.Size()))
	q.spill(overflow, h.Size())
	o.stats.count(h, size)
	o.stats.Queued++
	o.arrangePush(mode)
	return nil
}

// Header returns the room of the message's header, which the caller may write again.
func (m *Prepared) Header(size int) []byte {
	return m.space.Bytes[m.head.Size()-wire.Pad(size):][:size]
}
