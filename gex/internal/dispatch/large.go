package dispatch

import (
	"slices"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
)

// assembly is the large message that a flow is receiving. A pair sends nothing
// else meanwhile, and its parts come in order.
type assembly struct {
	opened *binding // nil if there is none
	start  []byte   // the head, the prefix and the header
	size   int
	buffer *bytepool.Buffer // made for the first part
	rest   gather.Cursor

	asked   uint64        // oversize messages so far
	granted atomic.Uint64 // the last of them to be let in
	waiting atomic.Int64  // the cost of large messages that have not run
}

func (a *assembly) assembling() bool { return a.opened != nil }

// budget lets in an endpoint's oversize messages, which are those larger than the
// window, in the order in which they ask: as many as fit, and one always does.
type budget struct {
	used    int
	waiting []request
}

type request struct {
	flow   *flow
	size   int
	number uint64
}

// Open takes an Open record.
func (in *Inbound) Open(h wire.Head, body []byte) error {
	r := in.binding(h.Tag())
	if err := in.check(r, h, body); err != nil {
		return err
	}
	// The size is the last word. Only a stand-in does not know where the header ends.
	f, start, end := r.flow, int(r.start), len(body)-8
	if end < start || end > start && r.handler.Endpoint != nil {
		return wire.Malformed(h, "its length does not suit its header")
	}
	size := wire.Word(body[end:], 0)
	if size == 0 || size > uint64(f.maxPayload) {
		return wire.Malformed(h, "its size is beyond the limit")
	}
	if f.waiting.Load() >= int64(f.window) {
		return wire.Malformed(h, "it was sent without credit")
	}
	f.waiting.Add(wire.LargeCost(int(size), f.window))
	f.opened, f.size = r, int(size)
	f.start = append(wire.AppendWords(f.start[:0], uint64(h.WithLen(0))), body[:end]...)
	if f.size > f.window {
		f.asked++
		e := f.endpoint
		e.mu.Lock()
		f.budget.waiting = append(f.budget.waiting, request{f, f.size, f.asked})
		e.grantAndUnlock(f.budget)
	}
	return nil
}

// Part returns where the n raw bytes of a Part record go. Landed follows the last of them.
func (in *Inbound) Part(h wire.Head, n int) (*gather.Cursor, error) {
	r := in.binding(h.Tag())
	if r.flow == nil || r != r.flow.opened || r.flow.size > r.flow.window && r.flow.granted.Load() != r.flow.asked {
		return nil, wire.Malformed(h, "no message is open and granted")
	}
	f := r.flow
	if f.buffer == nil {
		f.buffer = in.d.cfg.Buffers.Get(len(f.start) + f.size)
		f.rest = gather.Slice(f.buffer.Bytes[copy(f.buffer.Bytes, f.start):])
	}
	if n > f.rest.Len() {
		return nil, wire.Malformed(h, "it overruns its message")
	}
	return &f.rest, nil
}

// Landed delivers the message that the Part record h belongs to, if it is now whole.
func (in *Inbound) Landed(pass *poller.Pass, h wire.Head) {
	if r := in.binding(h.Tag()); r.flow.rest.Len() == 0 {
		in.count(r.handler, 1, r.flow.size)
		in.Messages.Add(1)
		pass.Messages++
		r.flow.finish(pass, slices.Clip(r.flow.buffer.Bytes))
	}
}

// Drop takes a Drop record.
func (in *Inbound) Drop(h wire.Head) error {
	r := in.binding(h.Tag())
	if r.flow == nil || r != r.flow.opened {
		return wire.Malformed(h, "no message is open")
	}
	r.flow.drop()
	return nil
}

// drop forgets the open message, if there is one: its sender cancelled it, or died.
func (f *flow) drop() {
	if !f.assembling() {
		return
	}
	if f.opened.handler.Cancellable {
		f.calls.remove(wire.Word(f.start, 1))
	}
	e := f.endpoint
	e.mu.Lock()
	if i := slices.IndexFunc(f.budget.waiting, func(r request) bool { return r.flow == f }); i >= 0 {
		f.budget.waiting = slices.Delete(f.budget.waiting, i, i+1)
		f.budget.used += f.size // as if granted, for retireLarge
	}
	e.mu.Unlock()
	f.finish(&poller.Pass{}, nil)
}

// finish queues the message even if it has no record, since the endpoint's owner
// returns its credit and its budget.
func (f *flow) finish(pass *poller.Pass, record []byte) {
	e, to := f.endpoint, &f.endpoint.work
	if !e.claim(pass) {
		to = &e.inbox
		e.mu.Lock()
		defer e.mu.Unlock()
		e.wakeLocked()
	}
	to.batches = append(to.batches, batch{records: record, buffer: f.buffer, flow: f, cost: wire.LargeCost(f.size, f.window), large: f.size})
	if record != nil {
		to.handlers = append(to.handlers, f.opened.handler)
	}
	f.opened, f.buffer, f.rest = nil, nil, gather.Cursor{}
}

// retireLarge gives back the budget of the large message in b.
func (e *Endpoint) retireLarge(b *batch) {
	if b.large > b.flow.window {
		e.mu.Lock()
		b.flow.budget.used -= b.large
		e.grantAndUnlock(b.flow.budget)
	}
	b.flow.waiting.Sub(b.cost)
}

func (e *Endpoint) grantAndUnlock(l *budget) {
	var granted []request
	for ; len(l.waiting) > 0 && (l.used == 0 || l.used+l.waiting[0].size <= e.d.cfg.LargeBudget); l.waiting = l.waiting[1:] {
		r := l.waiting[0]
		l.used += r.size
		r.flow.granted.Store(r.number)
		granted = append(granted, r)
	}
	e.mu.Unlock()
	for _, r := range granted {
		r.flow.post(wire.NewHead(wire.Grant, 0), r.number)
	}
}
