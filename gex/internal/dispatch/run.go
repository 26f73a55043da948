package dispatch

import (
	"time"

	"github.com/activemsg/activemsg/internal/race"
	"github.com/activemsg/activemsg/internal/wire"
)

// patience is how long an endpoint waits at a limit that does not ease. Waiting
// slows the senders down, which is all that ordinary load needs; giving up turns
// what would be a deadlock into errors.
const patience = time.Second

// runBatch runs b's messages. It takes each off b first, so that it can be
// called again after a panic.
func (e *Endpoint) runBatch(b *batch) {
	d, h := &e.delivery, b.handler
	e.address(b.flow, h)
	d.more = e.next+1 < len(e.work) || e.state.Load() == backlogged
	if b.large != 0 {
		e.runLarge(b)
		return
	}
	d.head = wire.ReadHead(b.records)
	simple, last := !d.head.Has(wire.Tracked|wire.Long) && !h.Concurrent, !d.more
	for flow := b.flow; ; {
		flow.settle(0)
		if b.taken == len(b.records) || e.hasDuties() && !e.pause() {
			return
		}
		head, body := wire.Split(b.records, b.taken)
		b.taken += head.Size()
		flow.owed += int64(head.Size() + wire.MessageOverhead)
		if !simple {
			d.more = !last || b.taken < len(b.records)
			e.runOne(body, nil)
		} else if err := h.Invoke(d, body, body[h.prefix:]); err != nil {
			d.conclude(err)
		}
		race.Scramble(body)
	}
}

// address says whose messages the owner runs next.
func (e *Endpoint) address(f *Flow, h *Handler) {
	if d := &e.delivery; d.flow != f || d.handler != h {
		d.flow, d.handler, d.From = f, h, f.peer.Rank
	}
	if e.current.Load() != h {
		e.current.Store(h)
	}
}

func (e *Endpoint) hasDuties() bool { return e.summoned.Load() || e.Overflow.High() }

func (e *Endpoint) runLarge(b *batch) {
	if body := b.records; body != nil && e.pause() {
		e.delivery.head, b.records = b.large, nil
		e.runOne(body, b)
	}
	e.retire(b)
}

// runOne runs a message of any kind; large is its batch if it has a buffer of its own.
func (e *Endpoint) runOne(body []byte, large *batch) {
	d := &e.delivery
	if d.handler.Concurrent {
		e.spawn(body, large)
		return
	}
	header, payload, err := d.unpack(body)
	if err == nil {
		err = d.handler.Invoke(d, header, payload)
	}
	d.conclude(err)
}

// pause does the owner's duties between two messages. It returns false if the
// runtime has closed.
func (e *Endpoint) pause() bool {
	if e.d.cfg.Context.Err() != nil {
		return false
	}
	e.serveTickets()
	// Holding credit back acts a window late, which is too late for handlers that
	// send far more than they receive.
	if o := &e.Overflow; o.Bytes() > o.Cap/2 {
		if o.Bytes() < e.stuckAt || e.stuckAt == 0 {
			// An overflow may drain only as this endpoint runs, so each wait in
			// vain halves the next.
			if e.waitWhile(patience>>e.inVain, func() bool { return o.Bytes() > o.Cap/2 }, func() uint64 { return uint64(o.Bytes()) }) {
				e.stuckAt, e.inVain = 0, 0
			} else {
				e.stuckAt = o.Bytes()
				e.inVain++
			}
		}
	} else {
		e.stuckAt, e.inVain = 0, 0
	}
	return true
}

// waitWhile waits while full, as long as progress keeps changing within limit.
func (e *Endpoint) waitWhile(limit time.Duration, full func() bool, progress func() uint64) bool {
	const step = time.Millisecond
	seen, waited := progress(), time.Duration(0)
	for full() {
		if waited += step; waited > limit || e.d.cfg.Context.Err() != nil {
			return false
		}
		time.Sleep(step)
		e.serveTickets()
		if now := progress(); now != seen {
			seen, waited = now, 0
		}
	}
	return true
}
