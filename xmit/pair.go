package xmit

import (
	"math"
	"unsafe"

	"github.com/activemsg/activemsg/internal/fifo"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/outbuf"
)

// Pair is the ordered queue from one endpoint to one endpoint of a peer. It lasts
// as long as it has a route. The outbox's lock guards it.
type Pair struct {
	// Credit, as running totals of cost; ceiling <= limit. An ordinary send enters
	// the queue while spent < ceiling, and an entry leaves it once limit exceeds
	// what was spent before it. The last one in may overdraw, so any size passes.
	spent, ceiling, limit int64

	queue    fifo.Queue[entry]
	tail     *outbuf.Buf // being filled; nil when the queue is empty
	pushDue  bool        // the queue ends in an open run, and a push is due for it
	active   bool        // it is in the outbox's list, which a push is due to go through
	starved  bool        // the front of the queue waits for credit or a grant
	retrying bool        // a sender that does not wait has found no credit
	closed   bool

	returned       int64  // the peer's last total of credit
	asked, granted uint64 // oversize messages, numbered from 1
	cancelled      int    // the cancelled transfers in the queue

	// For marks. Of the entries that have been popped, the last left when the outbox had
	// written so many frames, and the entries up to written had gone in those.
	popped, frames, written uint64

	// Credited is woken when ceiling grows, or the pair or one of its routes closes.
	Credited notify.List
	// First is held, by a send into it, by the one sender that waits on Credited.
	// The others queue for it, so that credit does not wake them all.
	First chan struct{}

	outbox  *Outbox
	buffers *outbuf.Pool
	id      uint64
	routes  int
	endpoints
}

// entry is one of four things: a run of records in one buffer, which it holds a
// use of; a transfer; a Bind record or a copy of a control record; or a route's Unbind record.
type entry struct {
	buf      *outbuf.Buf
	end      int // of the run in buf; openEnd while records may join it
	transfer *Transfer
	record   []byte
	unbinds  *Route

	before   int64 // what the pair had spent, or 0 if the entry needs no credit
	overflow *Overflow
	spilled  int64
}

const openEnd = math.MaxInt

func (q *Pair) init(o *Outbox, buffers *outbuf.Pool, window int64) {
	q.outbox, q.buffers, q.ceiling, q.limit, q.First = o, buffers, window, window, make(chan struct{}, 1)
	if o.err != nil {
		q.close()
	}
}

// charge is the one place where credit is spent.
func (q *Pair) charge(cost int64) { q.spent += cost }

// spill counts size bytes of the last entry in an overflow, if there is one, until that entry leaves.
func (q *Pair) spill(overflow *Overflow, size int) {
	if overflow == nil {
		return
	}
	e := q.last()
	if e.overflow == nil {
		e.overflow = overflow
	}
	e.spilled += int64(size)
	e.overflow.Add(int64(size))
}

func (q *Pair) renewTail() {
	if q.tail != nil {
		q.closeRun()
		q.tail.Close()
	}
	q.tail = q.buffers.Get()
}

// extendRun makes the record that ends the tail a part of the queue.
func (q *Pair) extendRun() {
	if q.queue.Len() == 0 || q.last().end != openEnd {
		q.tail.Use()
		q.queue.Push(entry{buf: q.tail, end: openEnd, before: q.spent})
	}
	q.activate()
	q.pushDue = q.active
}

func (q *Pair) closeRun() {
	q.pushDue = false
	if q.queue.Len() > 0 && q.last().end == openEnd {
		q.last().end = q.tail.Len()
	}
}

// enqueue adds an entry that is not a run.
func (q *Pair) enqueue(e entry) {
	q.closeRun()
	q.queue.Push(e)
	q.activate()
}

func (q *Pair) backlog() (bytes int) {
	var counted *outbuf.Buf
	for i := range q.queue.Len() {
		switch e := q.queue.At(i); {
		case e.transfer != nil:
			bytes += e.transfer.Size
		case e.buf == nil:
			bytes += len(e.record)
		case e.buf != counted:
			bytes, counted = bytes+e.buf.Len(), e.buf
		}
		bytes += int(unsafe.Sizeof(entry{}))
	}
	return bytes
}

func (q *Pair) last() *entry { return q.queue.At(q.queue.Len() - 1) }

// activate lists the pair for the next push. The control pair needs no listing,
// since every frame starts with it.
func (q *Pair) activate() {
	if !q.active && q.queue.Len() > 0 && q != &q.outbox.control {
		q.active = true
		q.outbox.active.Push(q)
	}
}

// take adds the pair's next batch, fragment or record to w's frame, if it may go.
func (q *Pair) take(w *writer) (took bool) {
	for !took && q.queue.Len() > 0 {
		e := q.queue.At(0)
		q.await(&q.starved, e.before >= q.limit || e.transfer != nil && q.awaitsGrant(e.transfer))
		done := true
		switch {
		case q.starved:
			return false
		case e.unbinds != nil:
			e.unbinds.unbind(w)
			took = true
		case e.record != nil:
			w.add(wire.Split(e.record))
			took = true
		case e.transfer != nil:
			took, done = q.takeTransfer(e.transfer, w)
		default:
			batch, gap := e.buf.Take(e.end)
			took, done = len(batch) > 0, e.buf.Taken() == min(e.end, e.buf.Len())
			if took {
				w.addBatch(e.buf, batch)
				q.outbox.stats.Batches++
			}
			q.refundGap(gap)
			if !done && gap.Size == 0 {
				return took // the run goes on with a reservation that is still open
			}
		}
		if done {
			q.pop()
		}
	}
	return took
}

// pop drops the front of the queue. An idle pair keeps no buffer.
func (q *Pair) pop() {
	e := q.queue.Pop()
	if q.frames != q.outbox.frames {
		q.frames, q.written = q.outbox.frames, q.popped
	}
	q.popped++
	if e.buf != nil {
		e.buf.Release()
	}
	if e.overflow != nil {
		e.overflow.Add(-e.spilled)
	}
	if q.queue.Len() == 0 && q.tail != nil {
		q.tail.Close()
		q.tail, q.pushDue = nil, false
	}
}

func (q *Pair) fail(err error) {
	for q.queue.Len() > 0 {
		if t := q.queue.At(0).transfer; t != nil {
			t.stop(err)
		}
		q.pop()
	}
	q.close()
}

// close admits nothing more, and frees those who wait for credit.
func (q *Pair) close() {
	q.closed, q.ceiling = true, math.MinInt64
	q.await(&q.starved, false)
	q.credited()
}
