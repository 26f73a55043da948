package gex

import (
	"context"
	"errors"
	"fmt"

	"github.com/activemsg/activemsg/internal/errs"
)

// Quiesce is called by every rank, and returns when the job has nothing left to
// do: every message is handled, every completion has fired, and every handler
// and goroutine started with Go has returned. Other goroutines must not send
// meanwhile. It also returns this rank's errors that no caller waited for.
//
// When it returns on one rank, another may already be sending for the next phase.
func (rt *Runtime) Quiesce(ctx context.Context) error {
	if err := rt.engine.MayQuiesce(); err != nil {
		return errs.Failed("Quiesce", err)
	}
	_, err := rt.quiesce(ctx, false)
	return errs.Failed("Quiesce", errors.Join(err, rt.engine.Unreported()))
}

// Close quiesces with the other ranks, and then leaves the job and frees the
// runtime. If it cannot quiesce, because ctx ends or a rank is down, it leaves
// all the same, and the peers see a departure. Closing again only waits for
// the first call.
func (rt *Runtime) Close(ctx context.Context) error {
	e := rt.engine
	switch err := e.MayQuiesce(); {
	case errors.Is(err, ErrWouldDeadlock):
		return errs.Failed("Close", err)
	case err != nil:
		return errs.Failed("Close", e.Leave(ctx, ErrDeparted))
	case rt.closing.Swap(true):
		select {
		case <-e.Context.Done():
			return errs.Failed("Close", e.Leave(ctx, ErrDeparted)) // which waits for the teardown
		case <-ctx.Done():
			return errs.Failed("Close", fmt.Errorf("waiting for another goroutine's Close: %w", ctx.Err()))
		}
	}
	late, err := rt.quiesce(ctx, true)
	var reason error
	if err != nil {
		reason = fmt.Errorf("it %w before the job was done: %s", ErrDeparted, err.Error())
	}
	err = errors.Join(err, e.Leave(ctx, reason), e.Unreported())
	if reason == nil && late() {
		err = errors.Join(err, fmt.Errorf("%w: messages were sent while the job closed: start their goroutines with Runtime.Go, or end them first", ErrOutcomeUnknown))
	}
	return errs.Failed("Close", err)
}

// Abort tells the peers why this rank gives up, frees the runtime and returns.
// Their waits on this rank fail with a PeerError that matches ErrAborted and
// holds reason's text. It waits for no handler, and may be called from one.
func (rt *Runtime) Abort(reason error) {
	if reason == nil {
		reason = errors.New("no reason given")
	}
	_ = rt.engine.Leave(context.Background(), fmt.Errorf("it %w: %s", ErrAborted, reason.Error())) // only a clean leave can fail
}
