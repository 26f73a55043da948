package dispatch

import (
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// Flow is the receiving end of a pair: what one endpoint of a peer sends to one
// endpoint here.
type Flow struct {
	peer     *xmit.Peer
	endpoint *Endpoint
	route    wire.Head // names the pair in Credit and Grant records

	// The endpoint owner's. Credit goes back a quantum at a time; a sender runs
	// out only with a whole window outstanding, so it always gets some.
	owed, quantum int64

	backlog int  // bytes of records in the inbox; under the endpoint's mu
	held    bool // under the endpoint's credit lock

	assembly // the reader's
}

// NewFlow returns the flow from a peer's endpoint to the endpoint of h.
func NewFlow(peer *xmit.Peer, source int, h *Handler) *Flow {
	e := h.Endpoint
	return &Flow{peer: peer, endpoint: e, route: wire.Head(0).Route(source, e.ID), quantum: int64(e.d.cfg.Window / 4)}
}

// Deliver takes checked Message records for h, which lie in the turn's buffer.
func (f *Flow) Deliver(t *poller.Turn, h *Handler, records []byte) error {
	e := f.endpoint
	if f.open() || !e.claim(t) {
		return f.enqueue(h, records)
	}
	// Filled in place, since copying a fresh struct stalls the processor.
	if n := len(e.work); n < cap(e.work) {
		e.work = e.work[:n+1]
	} else {
		e.work = append(e.work, batch{})
	}
	b := &e.work[len(e.work)-1]
	b.flow, b.handler, b.records, b.taken, b.large = f, h, records, 0, 0
	return nil
}

func (f *Flow) enqueue(h *Handler, records []byte) error {
	e := f.endpoint
	if f.open() {
		return wire.Malformed(wire.ReadHead(records), "it interrupts a large message")
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	// A sender overdraws by at most one buffer.
	if f.backlog += len(records); f.backlog > e.d.cfg.Window+e.d.cfg.BufferSize {
		return wire.Malformed(wire.ReadHead(records), "it was sent without credit")
	}
	if n := e.inbox.Len(); n > 0 {
		last := e.inbox.At(n - 1)
		if last.flow == f && last.large == 0 && len(records) <= cap(last.records)-len(last.records) &&
			wire.ReadHead(last.records).WithLen(0) == wire.ReadHead(records).WithLen(0) {
			last.records = append(last.records, records...)
			return nil
		}
	}
	buffer := e.d.cfg.Buffers.Get(len(records))
	copy(buffer.Bytes, records)
	e.inbox.Push(batch{flow: f, handler: h, records: buffer.Bytes, buffer: buffer})
	e.wakeLocked()
	return nil
}

// settle adds to the credit that is owed, and returns it if that is enough.
func (f *Flow) settle(cost int64) {
	if f.owed += cost; f.owed >= f.quantum {
		f.repay()
	}
}

func (f *Flow) repay() {
	e := f.endpoint
	e.credit.Lock()
	defer e.credit.Unlock()
	flags := wire.Quiet
	if e.Overflow.High() {
		flags |= wire.Hold
		if !f.held {
			f.held, e.held = true, append(e.held, f)
		}
	}
	f.post(wire.Credit, flags, uint64(f.owed), xmit.Now)
	f.owed = 0
	e.turns++
}

// liftHolds lets the peers' ordinary sends go on.
func (e *Endpoint) liftHolds() {
	e.credit.Lock()
	defer e.credit.Unlock()
	if e.Overflow.High() {
		return // another call follows
	}
	for _, f := range e.held {
		f.held = false
		f.post(wire.Credit, wire.Quiet, 0, xmit.Now)
	}
	e.held = nil
}

func (f *Flow) post(kind wire.Kind, flags wire.Flags, word uint64, mode xmit.Mode) {
	var body [8]byte
	_ = f.peer.Post(f.route.As(kind, flags), wire.AppendWords(body[:0], word), nil, mode) // a dead peer needs none
}
