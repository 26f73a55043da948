package rma

import (
	"context"

	"github.com/activemsg/activemsg/internal/segment"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/xmit"
)

// A caller that gives up leaves something behind until the peer reads again: an op
// that awaits its answer, or a cancelled transfer in the outbox. Neither takes credit,
// so these bound them for each peer. Only the calls already under way can exceed them.
const (
	maxAbandonedBytes = 2 << 20 // each op counts as opOverhead and its requests
	maxCancelled      = 1 << 10 // in each of an outbox's queues
)

// abandon counts o against its peer until it ends. Only the goroutine that started o
// calls it.
func (o *op) abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	over := o.answered && !o.sending
	if !over && o.abandoned == 0 {
		o.abandoned = int64(opOverhead + o.posted)
		o.owner.abandoned.Add(o.abandoned)
	}
}

// forget undoes abandon, for an op that is ending and so can no longer be abandoned.
func (p *remote) forget(o *op) {
	if o.abandoned != 0 {
		p.abandoned.Sub(o.abandoned)
		p.forgotten.Wake()
	}
}

// awaitAnswers waits while the peer owes answers to too many abandoned ops. Callers
// that must not wait never abandon one.
func (o *op) awaitAnswers(ctx context.Context) error {
	e, p := o.m.e, o.owner
	if p.abandoned.Load() < maxAbandonedBytes || e.MustNotWait() {
		return nil
	}
	why := wait.Reason{What: "the answers to cancelled accesses", Rank: o.rank}
	return e.Wait(ctx, &p.forgotten, why, func() bool { return p.abandoned.Load() < maxAbandonedBytes })
}

// awaitQueue is awaitAnswers for an op that sends a payload, in a way's order or in none.
// It also waits while that queue holds too many cancelled transfers.
func (o *op) awaitQueue(ctx context.Context, way *xmit.Route) error {
	e := o.m.e
	outbox := o.owner.Outbox
	if outbox.Cancelled(way) >= maxCancelled && !e.MustNotWait() {
		why := wait.Reason{What: "room behind cancelled accesses", Rank: o.rank}
		err := e.Wait(ctx, &outbox.Pushed, why, func() bool { return outbox.Cancelled(way) < maxCancelled })
		if err != nil {
			return err
		}
	}
	return o.awaitAnswers(ctx)
}

// awaitTurn is awaitQueue for a put that needs a transfer, and otherwise awaitAnswers.
func (o *op) awaitTurn(ctx context.Context, t *Transfer) error {
	if t.Access == segment.Write && !t.isInline() {
		return o.awaitQueue(ctx, nil)
	}
	return o.awaitAnswers(ctx)
}
