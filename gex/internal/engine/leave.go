package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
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
	if e.state.Load() == fresh {
		e.cancel() // ends a Join
	} else if errors.Is(reason, errs.ErrAborted) && e.leaving.Load() != nil {
		e.cancel() // ends the linger of a Close
	}
	e.lifecycle.Lock()
	defer e.lifecycle.Unlock()
	if e.state.CompareAndSwap(fresh, closed) || e.state.Load() == closed {
		return nil
	}
	var bye []byte
	if reason != nil {
		bye = errs.Append(nil, reason)
		e.Job.Abort(reason.Error())
	}

	// Closing a socket with bytes unread resets it, and that could destroy what
	// the peer has not read yet. So wait until each peer has hung up.
	e.leaving.Store(&bye)
	for _, p := range e.peers {
		if p.dialled.Load() {
			e.sayBye(p)
		}
	}
	if reason != nil {
		if e.linger(context.WithoutCancel(ctx), abruptLinger) != nil && errors.Is(reason, errs.ErrDeparted) && ctx.Err() == nil {
			_ = e.linger(ctx, DepartureLinger-abruptLinger) // the rest will see a hang-up
		}
		e.teardown()
		return nil
	}
	if err := e.linger(ctx, cleanLinger); err != nil {
		e.Log.Warn("gex: leaving before every peer has heard of it", "error", err)
	}
	e.teardown()
	return e.Job.Leave()
}

// linger waits until every peer that was told goodbye has hung up.
func (e *Engine) linger(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer context.AfterFunc(e.Context, cancel)()
	heard := make(chan error)
	go func() { // not the caller, which may be a handler
		heard <- e.Wait(ctx, &e.Eased, poller.Reason{What: "the peers to hear that this rank leaves", Rank: -1}, func() bool {
			return !slices.ContainsFunc(e.peers, func(p *peer) bool { return p.toldBye.Load() && p.down.Load() == nil })
		})
	}()
	return <-heard
}

func (e *Engine) sayBye(p *peer) {
	if bye := e.leaving.Load(); bye != nil && p.out.Rank != e.Rank && !p.toldBye.Swap(true) {
		_ = p.out.Post(wire.NewHead(wire.Bye, 0), *bye, nil, xmit.Now) // a dead peer needs none
	}
}

// hearBye returns the cause with which a departed peer goes down.
func hearBye(body []byte) error {
	if len(body) == 0 {
		return errLeftCleanly
	}
	return errs.Decode(body)
}

var errLeftCleanly = fmt.Errorf("it has closed and %w", errs.ErrDeparted)

// LeftCleanly says whether err comes of a peer whose Close had quiesced.
func LeftCleanly(err error) bool { return errors.Is(err, errLeftCleanly) }

// teardown is the one way in which a started engine ends.
func (e *Engine) teardown() {
	e.state.Store(closed)
	e.cancel()
	e.Dispatcher.Stop()
	for rank, p := range e.peers {
		p.out.Fail(errs.ErrClosed)
		e.Completions.FailPeer(rank, errs.OutcomeUnknown(errs.ErrClosed))
	}
	e.stopParts()
	for _, f := range e.stops {
		f()
	}
}
