package dispatch

import (
	"slices"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// assembly is the large message that a flow is receiving. A pair sends nothing
// else meanwhile, and its parts come in order.
type assembly struct {
	head    wire.Head // 0 if there is none
	handler *Handler
	prefix  []byte // the id and header
	size    int
	buffer  *bytepool.Buffer // made for the first part
	rest    gather.Cursor

	asked   uint64        // oversize messages so far
	granted atomic.Uint64 // the last of them to be let in
	waiting atomic.Int64  // the cost of large messages that have not run
}

func (a *assembly) open() bool { return a.head != 0 }

// budget lets in an endpoint's oversize messages, first come first served: as
// many as fit, and one always does.
type budget struct {
	used    int
	waiting []request
}

type request struct {
	flow   *Flow
	size   int
	number uint64
}

// Open takes an Open record for h, whose size follows prefix bytes of its body.
func (f *Flow) Open(head wire.Head, h *Handler, prefix int, body []byte) error {
	e, cfg := f.endpoint, &f.endpoint.d.cfg
	if f.open() || len(body) != prefix+8 {
		return wire.Malformed(head, "it is cut short, or interrupts a large message")
	}
	size := wire.Word(body[prefix:], 0)
	if size == 0 || size > uint64(cfg.MaxPayload) {
		return wire.Malformed(head, "its size is beyond the limit")
	}
	if cost := wire.LargeCost(int(size), cfg.Window); f.waiting.Add(cost)-cost >= int64(cfg.Window) {
		return wire.Malformed(head, "it was sent without credit")
	}
	f.head, f.handler, f.prefix, f.size = head, h, append(f.prefix[:0], body[:prefix]...), int(size)
	if f.size > cfg.Window {
		f.asked++
		e.mu.Lock()
		e.large.waiting = append(e.large.waiting, request{f, f.size, f.asked})
		e.grantAndUnlock()
	}
	return nil
}

// Part returns where the n raw bytes of a Part record go.
func (f *Flow) Part(head wire.Head, n int) (*gather.Cursor, error) {
	if !f.open() || f.size > f.endpoint.d.cfg.Window && f.granted.Load() != f.asked {
		return nil, wire.Malformed(head, "no message is open and granted")
	}
	if f.buffer == nil {
		f.buffer = f.endpoint.d.cfg.Buffers.Get(len(f.prefix) + f.size)
		f.rest = gather.Slice(f.buffer.Bytes[copy(f.buffer.Bytes, f.prefix):])
	}
	if n > f.rest.Len() {
		return nil, wire.Malformed(head, "it overruns its message")
	}
	return &f.rest, nil
}

// Landed follows the last byte of each part. It says whether the message is whole.
func (f *Flow) Landed(t *poller.Turn) (size int, whole bool) {
	if f.rest.Len() > 0 {
		return 0, false
	}
	f.finish(t, slices.Clip(f.buffer.Bytes))
	return f.size, true
}

// Drop forgets the open message, if there is one: its sender cancelled it, or died.
func (f *Flow) Drop() bool {
	if !f.open() {
		return false
	}
	e := f.endpoint
	e.mu.Lock()
	if i := slices.IndexFunc(e.large.waiting, func(r request) bool { return r.flow == f }); i >= 0 {
		e.large.waiting = slices.Delete(e.large.waiting, i, i+1)
		e.large.used += f.size // as if granted, for retire
	}
	e.mu.Unlock()
	f.finish(&poller.Turn{}, nil)
	return true
}

// finish queues the message even if it has no body, since the endpoint's owner
// returns its credit and its budget.
func (f *Flow) finish(t *poller.Turn, body []byte) {
	e, b := f.endpoint, batch{flow: f, handler: f.handler, records: body, buffer: f.buffer, large: f.head, size: f.size}
	f.head, f.buffer, f.rest = 0, nil, gather.Cursor{}
	if e.claim(t) {
		e.work = append(e.work, b)
		return
	}
	e.mu.Lock()
	e.inbox.Push(b)
	e.wakeLocked()
	e.mu.Unlock()
}

// retire gives back what a large message held.
func (e *Endpoint) retire(b *batch) {
	b.buffer.Free()
	b.buffer = nil
	if b.size > e.d.cfg.Window {
		e.mu.Lock()
		e.large.used -= b.size
		e.grantAndUnlock()
	}
	cost := wire.LargeCost(b.size, e.d.cfg.Window)
	b.flow.waiting.Sub(cost)
	b.flow.settle(cost)
}

func (e *Endpoint) grantAndUnlock() {
	var granted []request
	for l := &e.large; len(l.waiting) > 0 && (l.used == 0 || l.used+l.waiting[0].size <= e.d.cfg.LargeBudget); l.waiting = l.waiting[1:] {
		r := l.waiting[0]
		l.used += r.size
		r.flow.granted.Store(r.number)
		granted = append(granted, r)
	}
	e.mu.Unlock()
	for _, r := range granted {
		r.flow.post(wire.Grant, 0, r.number, xmit.Now)
	}
}
