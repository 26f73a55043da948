package xmit

import (
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/outbuf"
)

// Prepared is a message that has its place in a pair's order, and is being
// filled. It ends with one call of Commit or Cancel.
type Prepared struct {
	Payload []byte
	pair    *Pair
	head    wire.Head
	start   int // of the payload in the record
	space   outbuf.Reservation
}

// Prepare is Send for a payload of up to size bytes that is written afterwards.
func (q *Pair) Prepare(h wire.Head, id uint64, header []byte, size int, spill *Overflow) (Prepared, error) {
	p := q.peer
	start := payloadOffset(h, header)
	whole := wire.Pad(start + size)

	p.mu.Lock()
	defer p.mu.Unlock()
	if q.spent < q.admit {
		spill = nil
	} else if err := q.overdraw(spill); err != nil {
		return Prepared{}, err
	}
	m, ok := Prepared{pair: q, head: h, start: start}, false
	if q.tail != nil {
		m.space, ok = q.tail.Reserve(whole)
	}
	if !ok {
		q.renewTail()
		m.space, _ = q.tail.Reserve(whole)
	}
	encode(m.space.Bytes, h, id, header)
	m.Payload = m.space.Bytes[start:][:size:size]
	p.stats.Sent++ // quiescence waits for the message from now on
	q.buffered(whole, spill)
	p.stats.Queued-- // it is no message before Commit
	return m, nil
}

// Commit sends the first n bytes of the payload. It fails only if the peer has.
func (m *Prepared) Commit(n int, mode Mode) error {
	m.head.WithLen(m.start - wire.HeadSize + n).Put(m.space.Bytes)
	m.space.Commit(wire.Pad(m.start + n))
	p := m.pair.peer
	p.mu.Lock()
	p.count(n)
	p.stats.Queued++
	return m.end(mode)
}

// Cancel gives the message's place up.
func (m *Prepared) Cancel() {
	m.space.Cancel()
	m.pair.peer.mu.Lock()
	_ = m.end(Now) // nothing was to arrive
}

func (m *Prepared) end(mode Mode) error {
	p := m.pair.peer
	p.stats.Sent--
	err := p.err
	m.pair.resume(mode)
	return err
}
