package send

import (
	"context"
	"errors"
	"fmt"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/xmit"
)

// withCredit calls try, a send on way, until it has credit. try passes r.spill, so a
// caller that must not wait spills instead.
func (r *Route) withCredit(ctx context.Context, way *xmit.Route, try func() error) error {
	err := r.attempt(ctx, try)
	if !errors.Is(err, errs.ErrNoCredit) {
		return err
	}
	router, why := r.Router, wait.Reason{What: "credit", Rank: way.Outbox.Rank}
	ctx, stop := r.Guard(ctx, why.Rank)
	defer stop()
	queued := wait.Parked{Reason: why, Since: router.Clock.Now()}
	first := becomeFirst(ctx, way)
	if !first {
		return router.Poller.Failure(queued, ctx.Err())
	}
	defer func() { <-way.Pair.First }()
	for errors.Is(err, errs.ErrNoCredit) {
		if err := router.Poller.Wait(ctx, &way.Pair.Credited, why, func() bool { return !way.Congested() }); err != nil {
			return err
		}
		err = r.attempt(ctx, try)
	}
	return err
}

// attempt calls try unless ctx has ended, and explains an overflow.
func (r *Route) attempt(ctx context.Context, try func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := try()
	if errors.Is(err, errs.ErrOverflow) {
		return fmt.Errorf("%w: handlers have sent %d bytes beyond their credit, and Limits.MaxOverflow allows no more: have them queue the work for a goroutine to send, as dist.Worklist does", err, r.overflow().Bytes())
	}
	return err
}

// Guard is dispatch.Endpoint.Guard for a wait that needs the route's endpoint on a rank.
func (r *Route) Guard(ctx context.Context, to int) (_ context.Context, stop func()) {
	if to != r.Router.Rank {
		return ctx, func() {}
	}
	return r.Handler.Endpoint.Guard(ctx)
}

// wait is Poller.Wait under Guard, for the rank in why.
func (r *Route) wait(ctx context.Context, changed *notify.List, why wait.Reason, done func() bool) error {
	ctx, stop := r.Guard(ctx, why.Rank)
	defer stop()
	return r.Router.Poller.Wait(ctx, changed, why, done)
}

// becomeFirst queues behind the pair's other waiting senders. They all leave if the
// peer fails or the runtime closes, so only ctx can end it early.
func becomeFirst(ctx context.Context, way *xmit.Route) bool {
	first := way.Pair.First
	select {
	case first <- struct{}{}:
		return true
	default:
	}
	way.Outbox.Flush() // what the caller left for its next wait
	select {
	case first <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// overflow returns where the caller's sends spill, or nil if it may wait.
func (r *Route) overflow() *xmit.Overflow {
	if current := r.Router.Dispatcher.Current(); current != nil {
		return &current.Overflow
	}
	if r.Router.completer.Calling() {
		return &r.source.Overflow
	}
	return nil
}
