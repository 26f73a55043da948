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

// How long a rank waits for its peers to hear that it leaves: after a clean
// finish, when they may still need its last records, and otherwise.
const (
	cleanLinger  = 30 * time.Second
	abruptLinger = 250 * time.Millisecond
)

// Leave says goodbye to the linked peers and closes the engine. reason is nil
// after quiescence. It waits for no handler, and may be called from one.
func (e *Engine) Leave(ctx context.Context, reason error) error {
	if e.state.Load() == fresh {
		e.cancel() // ends a Join
	}
	e.lifecycle.Lock()
	defer e.lifecycle.Unlock()
	if e.state.CompareAndSwap(fresh, closed) || e.state.Load() == closed {
		return nil
	}
	var bye []byte
	linger := cleanLinger
	if reason != nil {
		bye, linger, ctx = errs.Append(nil, reason), abruptLinger, context.WithoutCancel(ctx)
		e.Job.Abort(reason.Error())
	}
	ctx, cancel := context.WithTimeout(ctx, linger)
	defer cancel()

	// Closing a socket with bytes unread resets it, and that could destroy what
	// the peer has not read yet. So wait until each peer has hung up.
	e.leaving.Store(&bye)
	for _, p := range e.peers {
		if p.dialled.Load() {
			e.sayBye(p)
		}
	}
	heard := make(chan error)
	go func() { // not the caller, which may be a handler
		heard <- e.Wait(ctx, &e.Eased, poller.Reason{What: "the peers to hear that this rank leaves", Rank: -1}, func() bool {
			return !slices.ContainsFunc(e.peers, func(p *peer) bool { return p.toldBye.Load() && p.down.Load() == nil })
		})
	}()
	if err := <-heard; err != nil && reason == nil {
		e.Log.Warn("gex: leaving before every peer has heard of it", "error", err)
	}
	e.teardown()
	if reason != nil {
		return nil
	}
	return e.Job.Leave()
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
