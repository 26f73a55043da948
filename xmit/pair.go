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

// Brief is Send for the messages that decide the rate: those with no payload,
// whose body is one or two words. h has that length. If the message can neither go
// straight into a ring nor join a run that is about to be pushed, Brief does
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
	if q.active && q.queue.Len() > 0 && q.last().end == openEnd {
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
