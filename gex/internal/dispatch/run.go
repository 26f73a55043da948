package dispatch

import (
	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/race"
	"github.com/activemsg/activemsg/internal/wire"
)

// queue is messages in the order in which they will run.
type queue struct {
	batches []batch
	// handlers has one for each message, so that a message keeps its meaning when its
	// tag is bound anew.
	handlers []*Handler
}

// batch is consecutive Message records of one pair, for any of its handlers.
type batch struct {
	records []byte
	flow    *flow
	cost    int64            // in credit
	buffer  *bytepool.Buffer // holds the records, unless the poller's does
	// large, unless it is 0, is the payload's size of the one message, which came in
	// fragments. Its head then has no length, and records is nil if it was cancelled.
	large int
}

// position is a place in a queue.
type position struct {
	batch, offset int
	message       int // among all the batches
}

// add adds messages that lie in the poller's buffer. It fills the batch in place, since
// copying a fresh struct stalls the processor; retire has cleared the other fields.
func (q *queue) add(f *flow, records []byte, messages int) {
	n := len(q.batches)
	if n == cap(q.batches) {
		q.batches = append(q.batches, batch{})
	}
	q.batches = q.batches[:n+1]
	b := &q.batches[n]
	b.flow, b.records, b.cost = f, records, wire.BatchCost(len(records), messages)
}

// runWork runs the owner's work, and returns false if a panic cut it short. Each
// message is taken off the work before it runs, so the next call goes on behind it.
func (e *Endpoint) runWork(goroutine uint64) (returned bool) {
	e.owner.Store(goroutine)
	defer func() {
		e.owner.Store(0)
		if !returned {
			recovered := recover()
			e.conclude(errs.Panicked(recovered))
			if recovered == nil { // after Goexit another goroutine takes over, with this one's buffer
				go e.drainer()
			}
		}
	}()
	for ; e.next.batch < len(e.work.batches); e.next.batch, e.next.offset = e.next.batch+1, 0 {
		b := &e.work.batches[e.next.batch]
		b.flow.outbox.Prefetch()
		e.delivery.flow, e.delivery.From, e.delivery.Incarnation = b.flow, b.flow.rank, b.flow.incarnation
		e.runBatch(b)
		e.retire(b)
	}
	e.work.batches, e.work.handlers, e.next = e.work.batches[:0], e.work.handlers[:0], position{}
	return true
}

// runBatch runs what is left of a batch. The fewer instructions come between two handlers,
// the more their cache misses overlap.
func (e *Endpoint) runBatch(b *batch) {
	for e.next.offset < len(b.records) {
		if e.interrupted.Load() && !e.pause() {
			return
		}
		if e.Overflow.High() && e.mustDrain() && !e.pause() {
			return
		}
		h, at := e.work.handlers[e.next.message], e.next.offset
		head := wire.HeadAt(b.records, at)
		end := at + wire.HeadSize + head.Len()
		body := b.records[at+wire.HeadSize : end : end]
		e.next.offset = wire.Pad(end)
		e.next.message++
		if e.current.Load() != h {
			e.current.Store(h)
		}
		number := e.begun.Load() + 1
		e.begun.Store(number)
		e.delivery.Context = e.contexts[number%turns]
		fn, rest := h.fn.Load(), body
		switch plain := fn != nil && !h.Concurrent; {
		case plain && head.Form() == uint32(wire.Message):
		case plain && onlyWantsAnswer(head) && !e.screens(h, b.flow):
			e.describe(h, head)
			e.delivery.prefix.ID, rest = wire.Word(body, 0), body[8:]
		default:
			e.runSpecial(b, h, fn, head, body)
			race.Scramble(body)
			continue
		}
		if err := e.delivery.invoke(*fn, rest, rest[h.headerSpace:]); err != nil || e.delivery.head != 0 {
			e.conclude(err)
		}
		race.Scramble(body)
	}
}

// onlyWantsAnswer says whether a message has an id, and no other prefix.
func onlyWantsAnswer(h wire.Head) bool {
	return h.With(wire.Awaited).Form() == wire.NewHead(wire.Message, wire.HasID|wire.Awaited).Form()
}

// screens says whether a call may be refused before its handler runs: because its caller has
// left, is a client that lags, or does not pass the interceptors.
func (e *Endpoint) screens(h *Handler, f *flow) bool {
	return h.Cancellable || f.client != nil || h.Kind != Messages && !e.d.Interceptors.Empty()
}

// describe tells the delivery what it needs to answer a message.
func (e *Endpoint) describe(h *Handler, head wire.Head) {
	d := &e.delivery
	d.handler, d.head, d.refused = h, head, false
	d.more = e.next.message < len(e.work.handlers) || e.state.Load() == backlogged
}

// runSpecial runs a message that needs more than a call and an answer: it has a timeout or
// metadata, came in fragments or by reference, gets a goroutine, or may be refused.
func (e *Endpoint) runSpecial(b *batch, h *Handler, fn *Func, head wire.Head, body []byte) {
	if b.large != 0 {
		body, e.next.offset = b.records[wire.HeadSize:], len(b.records)
	}
	d := &e.delivery
	e.describe(h, head)
	header, payload, accepted := d.accept(fn != nil, body)
	switch {
	case !accepted:
	case h.Concurrent:
		e.spawn(*fn, header, payload, b)
	default:
		d.conclude(d.run(*fn, header, payload))
	}
	d.head = 0
}

// conclude ends the plain message that began last.
func (e *Endpoint) conclude(err error) {
	d := &e.delivery
	d.handler = e.current.Load()
	d.conclude(err)
	d.head = 0
}

// retire gives back the credit and the memory of a batch that has run.
func (e *Endpoint) retire(b *batch) {
	f := b.flow
	f.owed += b.cost
	if b.large != 0 {
		e.retireLarge(b)
	}
	if b.buffer != nil || b.large != 0 {
		b.buffer.Free()
		*b = batch{}
	}
	if f.owed >= f.quantum {
		f.repay()
	}
}
