package xmit

import (
	"encoding/binary"
	"math"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/fifo"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/outbuf"
)

// Pair is the ordered queue from one endpoint to one endpoint of a peer. The
// peer's lock guards it.
type Pair struct {
	peer           *Peer
	source, target int

	// Credit, as running totals of cost; admit <= limit. An ordinary send enters
	// the queue while spent < admit, and an entry leaves it once limit exceeds
	// what was spent before it. The last one in may overdraw, so any size passes.
	spent, admit, limit int64
	// Credited is woken when admit grows or the peer fails.
	Credited notify.List
	// Turn is held, by a send into it, by the one sender that waits on Credited.
	// The others queue for it, so that credit does not wake them all.
	Turn chan struct{}

	queue   fifo.Queue[entry]
	tail    *outbuf.Buf // being filled; nil when the queue is empty
	active  bool        // in the peer's list, which a push is due to serve
	starved bool        // the head of the queue waits for credit or a grant
	polled  bool        // a sender that does not wait has found no credit

	asked, granted uint64 // oversize messages, numbered from 1
}

// entry is a run of messages in one buffer, which it holds a use of, or a transfer.
type entry struct {
	buf      *outbuf.Buf
	end      int // of the run in buf; openEnd while messages may join it
	transfer *Transfer

	before   int64 // what the pair had spent
	overflow *Overflow
	spilled  int64
}

const openEnd = math.MaxInt

func newPair(p *Peer, source, target int) *Pair {
	q := &Pair{peer: p, source: source, target: target, limit: int64(p.env.Window), Turn: make(chan struct{}, 1)}
	if p.err == nil {
		q.admit = q.limit
	}
	return q
}

// Peer returns the pair's peer.
func (q *Pair) Peer() *Peer { return q.peer }

// Quick is Send for the two cases that decide the rate of messages: there is
// credit, and the message goes straight into a ring, or joins a run that is
// about to be pushed. Otherwise it does nothing, and returns false. If h is
// Tracked, header starts with the id.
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
		} else if q.active && q.last().end == openEnd {
			if b := q.tail.Append(size); b != nil {
				h.Put(b)
				put(b[wire.HeadSize:], header)
				put(b[wire.HeadSize+wire.Pad(len(header)):], payload)
				p.stats.Queued++
				sent = true
			}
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

// renewTail starts a new buffer, and says how urgent the old one is.
func (q *Pair) renewTail() Mode {
	mode := Now
	if q.tail != nil {
		q.closeRun()
		q.tail.Close()
		mode = Streamed
	}
	q.tail = q.peer.env.Buffers.Get()
	return mode
}

func (q *Pair) last() *entry { return q.queue.At(q.queue.Len() - 1) }

func (q *Pair) closeRun() {
	if q.queue.Len() > 0 && q.last().end == openEnd {
		q.last().end = q.tail.Len()
	}
}

// buffered queues the message of size bytes that ends the tail.
func (q *Pair) buffered(size int, spill *Overflow) {
	if q.queue.Len() == 0 || q.last().end != openEnd {
		q.tail.Use()
		q.queue.Push(entry{buf: q.tail, end: openEnd, before: q.spent})
	}
	q.peer.stats.Queued++
	q.spend(int64(size+wire.MessageOverhead), size, spill)
}

// spend charges the last entry for a message that holds size bytes of memory.
func (q *Pair) spend(cost int64, size int, spill *Overflow) {
	q.spent += cost
	if spill != nil {
		e := q.last()
		if e.overflow == nil {
			e.overflow = spill
		}
		e.spilled += int64(size)
		e.overflow.add(int64(size))
	}
	q.activate()
}

func (q *Pair) activate() {
	if !q.active && q.queue.Len() > 0 {
		q.active = true
		q.peer.active.Push(q)
	}
}

// take adds the pair's next batch or fragment to w's frame, if it may go.
func (q *Pair) take(w *writer) (took bool) {
	for !took && q.queue.Len() > 0 {
		e := q.queue.At(0)
		if q.starve(e.before >= q.limit || e.transfer != nil && q.awaitsGrant(e.transfer)); q.starved {
			return false
		}
		if e.transfer != nil {
			var done bool
			if took, done = q.takeTransfer(e.transfer, w); done {
				q.pop()
			}
			continue
		}
		batch, gap := e.buf.Take(e.end)
		if took = len(batch) > 0; took {
			w.addBatch(e.buf, batch)
			q.peer.stats.Batches++
		}
		if gap.Cancelled {
			gap.Size += wire.MessageOverhead
		}
		q.refund(int64(gap.Size))
		if e.buf.Taken() == min(e.end, e.buf.Len()) {
			q.pop()
		} else if gap.Size == 0 {
			break // at an open reservation
		}
	}
	return took
}

// pop drops the head of the queue. An idle pair keeps no buffer.
func (q *Pair) pop() {
	e := q.queue.Pop()
	if e.buf != nil {
		e.buf.Release()
	}
	if e.overflow != nil {
		e.overflow.add(-e.spilled)
	}
	if q.queue.Len() == 0 && q.tail != nil {
		q.tail.Close()
		q.tail = nil
	}
}

func (q *Pair) fail(err error) {
	for q.queue.Len() > 0 {
		if t := q.queue.At(0).transfer; t != nil {
			t.stop(err)
		}
		q.pop()
	}
	q.starve(false)
	q.admit = math.MinInt64
	q.credited()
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
