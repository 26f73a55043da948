package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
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
	// Closing a socket with bytes unread resets it, and that could destroy what
	// the peer has not read yet. So every way out waits until each peer has hung up.
	if reason == nil {
		e.sayByes(nil)
		if err := e.linger(ctx, cleanLinger); err != nil {
			e.Log.Warn("gex: leaving before every peer has heard of it", "error", err)
		}
		e.teardown()
		return e.Job.Leave()
	}
	e.Job.Abort(reason.Error())
	if bye := AppendCause(nil, e.farewell(reason)); errors.Is(reason, errs.ErrDeparted) && ctx.Err() == nil {
		e.depart(ctx, bye)
	} else {
		e.sayByes(bye)
	}
	_ = e.linger(context.WithoutCancel(ctx), abruptLinger) // the rest will see a hang-up
	e.teardown()
	return nil
}

// depart is sayByes that lets each peer's messages go first, for as long as it
// lingers. A goodbye is a control record, and would overtake them.
func (e *Engine) depart(ctx context.Context, bye []byte) {
	var behind sync.WaitGroup
	defer behind.Wait()
	flushing, cancel := context.WithCancel(ctx)
	defer cancel()
	for rank, p := range e.peers {
		if rank != e.Rank && !p.out.Drained() {
			p.toldBye.Store(true)
			behind.Go(func() {
				_ = e.flush(flushing, p) // what cannot leave is lost
				p.postBye(bye)
			})
		}
	}
	e.sayByes(bye)
	_ = e.linger(ctx, DepartureLinger-abruptLinger) // Leave lingers once more
}

// sayByes tells the peers that are in touch, and from now on those that link.
func (e *Engine) sayByes(bye []byte) {
	e.leaving.Store(&bye)
	for _, p := range e.peers {
		if p.inTouch() {
			e.sayBye(p)
		}
	}
}

func (e *Engine) sayBye(p *peer) {
	if bye := e.leaving.Load(); bye != nil && p.out.Rank != e.Rank && !p.toldBye.Swap(true) {
		p.postBye(*bye)
	}
}

// postBye writes on the caller's goroutine, since no other may run before the teardown.
func (p *peer) postBye(bye []byte) {
	p.out.Flush()
	_ = p.out.Post(wire.NewHead(wire.Bye, 0), bye, nil, xmit.AtOnce) // a dead peer needs none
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

func (e *Engine) stopParts() {
	if e.Poller != nil {
		e.Poller.Stop()
	}
	if e.Mesh != nil {
		e.Mesh.Close()
	}
}
