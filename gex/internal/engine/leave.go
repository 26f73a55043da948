package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
)

// How long a rank waits for its peers to hear that it leaves. They may still
// need its last records, as for a collective that it has finished.
const (
	cleanLinger = 30 * time.Second
	// DepartureLinger is for a Close that could not quiesce, while its context lasts.
	DepartureLinger = 3 * time.Second
	abruptLinger    = 250 * time.Millisecond // for any unclean end, whatever the context
)

// Leave says goodbye to the linked peers and closes the engine. reason is nil
// after quiescence. It waits for no handler, and may be called from one.
func (e *Engine) Leave(ctx context.Context, reason error) error {
	if leaving, _ := e.Peers.Leaving(); errors.Is(e.Ready(), errs.ErrNotJoined) || leaving && errors.Is(reason, errs.ErrAborted) {
		e.cancel() // ends a Join, or the linger of a Close
		e.hurry()
	}
	e.lifecycle.Lock()
	defer e.lifecycle.Unlock()
	if e.Ready() != nil {
		e.Peers.Close()
		return nil
	}
	// Closing a socket with bytes unread resets it, and that could destroy what
	// the peer has not read yet. So every way out waits until each peer has hung up.
	if reason == nil {
		e.Peers.SayBye(nil)
		if err := e.linger(ctx, cleanLinger, false); err != nil {
			e.Log.Warn("gex: leaving before every peer has heard of it", "error", err)
		}
		if e.Peers.Clients() > 0 {
			_ = e.linger(ctx, abruptLinger, true) // the rest will see a hang-up
		}
		e.teardown()
		return errors.Join(e.Job.Leave(), e.endWorker(ctx, cleanLinger))
	}
	workerDown := e.Job.Paired() && e.Down(1) != nil
	e.Job.Abort(reason.Error())
	if errors.Is(reason, errs.ErrDeparted) && ctx.Err() == nil {
		e.Peers.Depart(ctx, reason, func() { _ = e.linger(ctx, DepartureLinger-abruptLinger, false) }) // it lingers once more below
	} else {
		e.Peers.SayBye(reason)
	}
	_ = e.linger(context.WithoutCancel(ctx), abruptLinger, true) // the rest will see a hang-up
	e.teardown()
	if err := e.endWorker(context.WithoutCancel(ctx), abruptLinger); workerDown {
		return err
	}
	return nil
}

// endWorker returns the exit status of a parent's worker, unless that is success.
func (e *Engine) endWorker(ctx context.Context, patience time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.hurried, cancel)()
	if err := e.Job.EndWorker(ctx, patience); err != nil {
		return fmt.Errorf("the worker: %w", err)
	}
	return nil
}

// linger waits for hang-ups. Only a short wait may be for clients too, which must not hold a member up.
func (e *Engine) linger(ctx context.Context, limit time.Duration, clientsToo bool) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer context.AfterFunc(e.Context, cancel)()
	return e.Peers.AwaitHangUps(ctx, clientsToo)
}

// teardown is the one way in which a started engine ends.
func (e *Engine) teardown() {
	e.Peers.Close()
	e.cancel()
	e.Dispatcher.Stop()
	e.Peers.FailAll()
	e.Poller.Stop()
	if e.Mesh != nil {
		e.Mesh.Close()
	}
	for _, f := range e.stops {
		f()
	}
}
