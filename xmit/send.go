package xmit

import (
	"encoding/binary"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
)

// Brief is Send for the messages that decide the rate: those with no payload,
// whose body is one or two words. h has that length. If the message can neither
// go straight to the link nor join a run that is about to be pushed, Brief does
// nothing, and returns false.
func (q *Pair) Brief(h wire.Head, first, second uint64) bool {
	p, size := q.peer, h.Size()
	p.mu.Lock()
	ring := p.direct
	switch {
	case q.spent >= q.admit:
		p.mu.Unlock()
		return false
	case q.queue.Len() == 0 && ring != nil && (ring.HasSlot() || ring.MakeSlots()):
		ring.PutSlot(size, uint64(h), first, second)
	default:
		b := q.join(size)
		if b == nil {
			return q.briefAtOnce(h, first, second)
		}
		h.Put(b)
		binary.LittleEndian.PutUint64(b[size-8:], second)
		binary.LittleEndian.PutUint64(b[wire.HeadSize:], first)
		ring = nil
	}
	q.spent += int64(size + wire.MessageOverhead)
	p.count(0)
	p.mu.Unlock()
	if ring != nil {
		ring.Signal(transport.Urgent)
	}
	return true
}

// briefAtOnce writes a Brief message as a frame of its own, if the peer is idle
// and nothing is queued before it. It releases mu.
func (q *Pair) briefAtOnce(h wire.Head, first, second uint64) bool {
	p := q.peer
	w := p.idleWriter()
	if w == nil || q.queue.Len() > 0 || p.direct != nil || !p.idle() {
		p.mu.Unlock()
		return false
	}
	q.spent += int64(h.Size() + wire.MessageOverhead)
	p.count(0)
	p.stats.Immediate++
	w.begin(p.checksum)
	w.head, w.need = wire.AppendWords(w.head, uint64(h), first, second)[:wire.SealSize+h.Size()], transport.Urgent
	w.end()
	p.push(pushRounds, Soon)
	p.unlock()
	return true
}

// join returns room for a message in a run that is about to be pushed, or nil.
func (q *Pair) join(size int) (b []byte) {
	if q.joinable {
		if b = q.tail.Append(size); b != nil {
			q.peer.stats.Queued++
		}
	}
	return b
}

// Quick is Brief for a message of any size that fits in a buffer; h has no length
// yet. If h is Tracked, header starts with the id.
func (q *Pair) Quick(h wire.Head, header, payload []byte) (sent bool) {
	p := q.peer
	length := wire.Pad(len(header)) + len(payload)
	size := wire.HeadSize + wire.Pad(length)
	h = h.WithLen(length)
	p.mu.Lock()
	var ring *transport.Ring
	if q.spent < q.admit {
		if q.queue.Len() == 0 {
			ring = p.direct
			sent = ring != nil && ring.Put(size, uint64(h), header, payload)
		} else if b := q.join(size); b != nil {
			h.Put(b)
			put(b[wire.HeadSize:], header)
			put(b[wire.HeadSize+wire.Pad(len(header)):], payload)
			sent = true
		}
	}
	if sent {
		q.spent += int64(size + wire.MessageOverhead)
		p.count(len(payload))
	}
	p.mu.Unlock()
	if ring != nil && sent {
		ring.Signal(transport.Urgent)
	}
	return sent
}

// Send sends a message that fits in a buffer; h has no length yet, and id is
// used if h is Tracked. Without credit it returns errs.ErrNoCredit, unless it is
// given an Overflow to spill into.
func (q *Pair) Send(h wire.Head, id uint64, header, payload []byte, spill *Overflow) error {
	p := q.peer
	start := payloadOffset(h, header)
	h = h.WithLen(start - wire.HeadSize + len(payload))
	size := wire.Pad(start + len(payload))

	p.mu.Lock()
	if q.spent < q.admit {
		spill = nil
	} else if err := q.overdraw(spill); err != nil {
		p.mu.Unlock()
		return err
	}
	p.count(len(payload))
	if ring := p.direct; ring != nil && q.queue.Len() == 0 && q.spent < q.limit {
		if b := ring.Reserve(size); b != nil {
			q.spent += int64(size + wire.MessageOverhead)
			encode(b, h, id, header)
			put(b[start:], payload)
			ring.Commit(size)
			p.mu.Unlock()
			ring.Signal(transport.Urgent)
			return nil
		}
	}
	var b []byte
	mode := Now
	if q.tail != nil {
		b = q.tail.Append(size)
	}
	if b == nil {
		mode = q.renewTail()
		b = q.tail.Append(size)
	}
	encode(b, h, id, header)
	put(b[start:], payload)
	q.buffered(size, spill)
	p.launch(mode)
	return nil
}

// overdraw decides on a send that has no credit.
func (q *Pair) overdraw(spill *Overflow) error {
	switch p := q.peer; {
	case p.err != nil:
		return p.err
	case spill == nil:
		p.stats.CreditStalls++
		return errs.ErrNoCredit
	case spill.Bytes() >= spill.Cap:
		return errs.ErrOverflow
	default:
		p.stats.Spilled++
		return nil
	}
}

func payloadOffset(h wire.Head, header []byte) int {
	if h.Has(wire.Tracked) {
		return wire.HeadSize + 8 + wire.Pad(len(header))
	}
	return wire.HeadSize + wire.Pad(len(header))
}

func encode(b []byte, h wire.Head, id uint64, header []byte) {
	h.Put(b)
	if b = b[wire.HeadSize:]; h.Has(wire.Tracked) {
		binary.LittleEndian.PutUint64(b, id)
		b = b[8:]
	}
	put(b, header)
}

// put is copy, without a call for the commonest sizes.
func put(dst, src []byte) {
	switch len(src) {
	case 0:
	case 8:
		*(*[8]byte)(dst) = [8]byte(src)
	case 16:
		*(*[16]byte)(dst) = [16]byte(src)
	default:
		copy(dst, src)
	}
}
