package xmit

import (
	"math"

	"github.com/activemsg/activemsg/internal/fifo"
	"github.com/activemsg/activemsg/internal/notify"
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

	queue    fifo.Queue[entry]
	tail     *outbuf.Buf // being filled; nil when the queue is empty
	active   bool        // in the peer's list, which a push is due to serve
	joinable bool        // active, and the queue ends in an open run
	starved  bool        // the head of the queue waits for credit or a grant
	polled   bool        // a sender that does not wait has found no credit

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
	q.joinable = false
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
	q.joinable = true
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
		e.overflow.Add(int64(size))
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
	q.joinable = q.joinable && q.queue.Len() > 0
	if e.buf != nil {
		e.buf.Release()
	}
	if e.overflow != nil {
		e.overflow.Add(-e.spilled)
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
