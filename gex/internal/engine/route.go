package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// Route is the way from one endpoint to one handler, on any rank.
type Route struct {
	Engine  *Engine
	Handler *dispatch.Handler
	source  *dispatch.Endpoint
	fault   error // why it cannot be used
	// Inline is the largest payload that is not fragmented.
	Inline int
	bound  atomic.Pointer[binding] // from the first send on
}

type binding struct {
	head  wire.Head
	pairs []atomic.Pointer[xmit.Pair] // by rank, once it is known to serve the handler
}

// NewRoute registers h and returns the route to it from its own endpoint.
func (e *Engine) NewRoute(h *dispatch.Handler, fault error) *Route {
	// Leave room for an id and a time budget.
	inline := e.Settings.BufferSize - wire.HeadSize - 16 - wire.Pad(h.HeaderSize)
	return &Route{Engine: e, Handler: h, source: h.Endpoint, fault: e.Dispatcher.Register(h, fault), Inline: min(inline, e.Settings.MaxPayload)}
}

// From returns the route to the same handler from another endpoint.
func (r *Route) From(source *dispatch.Endpoint) *Route {
	fault := errors.Join(r.fault, source.Fault)
	if !r.Engine.Dispatcher.Owns(source) {
		fault = fmt.Errorf("%w: the source endpoint belongs to another runtime", errs.ErrInvalid)
	}
	return &Route{Engine: r.Engine, Handler: r.Handler, source: source, fault: fault, Inline: r.Inline}
}

// Pair returns the pair to a rank and the head of a message on it, if a payload
// of size bytes may be sent there.
func (r *Route) Pair(to, size int) (*xmit.Pair, wire.Head, error) {
	if b := r.bound.Load(); b != nil && uint(to) < uint(len(b.pairs)) && uint(size) <= uint(r.Inline) {
		if pair := b.pairs[to].Load(); pair != nil && r.Engine.state.Load() == joined {
			return pair, b.head, nil
		}
	}
	return r.bind(to, size)
}

func (r *Route) bind(to, size int) (*xmit.Pair, wire.Head, error) {
	e, h := r.Engine, r.Handler
	switch err := e.Check(to); {
	case r.fault != nil:
		return nil, 0, r.fault
	case err != nil:
		return nil, 0, err
	case size < 0:
		return nil, 0, fmt.Errorf("%w: a payload of %d bytes", errs.ErrInvalid, size)
	case size > e.Settings.MaxPayload:
		return nil, 0, errs.TooLarge("it", size, e.Settings.MaxPayload)
	case !e.Dispatcher.Serves(to, h):
		return nil, 0, fmt.Errorf("%w: rank %d does not serve %q, which rank %d sends to: register it there before Join", errs.ErrNoHandler, to, h.Name, e.Rank)
	}
	if r.bound.Load() == nil {
		r.bound.CompareAndSwap(nil, &binding{wire.NewHead(wire.Message, 0).Route(r.source.ID, h.ID), make([]atomic.Pointer[xmit.Pair], e.Size)})
	}
	b, pair := r.bound.Load(), e.Peer(to).Pair(r.source.ID, h.Target)
	b.pairs[to].Store(pair)
	return pair, b.head, nil
}

// Admit calls try, a send on pair, until it has credit. A caller that must not
// wait spills instead.
func (r *Route) Admit(ctx context.Context, pair *xmit.Pair, try func(spill *xmit.Overflow) error) error {
	first := false // among the senders that wait
	defer func() {
		if first {
			<-pair.Turn
		}
	}()
	for e := r.Engine; ; {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := try(nil); !errors.Is(err, errs.ErrNoCredit) {
			return err
		}
		if spill := r.overflow(); spill != nil {
			err := try(spill)
			if errors.Is(err, errs.ErrOverflow) {
				err = fmt.Errorf("%w: handlers have sent %d bytes beyond their credit: send from a concurrent handler, or raise Limits.MaxOverflow", err, spill.Bytes())
			}
			return err
		}
		why := poller.Reason{What: "credit", Rank: pair.Peer().Rank}
		if !first {
			queued := poller.Parked{Reason: why, Since: e.Clock.Now()}
			if first = takeTurn(ctx, pair); !first {
				return e.Poller.Failure(queued, ctx.Err())
			}
		}
		if err := e.Wait(ctx, &pair.Credited, why, func() bool { return pair.Available() > 0 }); err != nil {
			return err
		}
	}
}

// takeTurn queues behind the pair's other waiting senders. They all leave if the
// peer fails or the engine closes, so only ctx can end it early.
func takeTurn(ctx context.Context, pair *xmit.Pair) bool {
	select {
	case pair.Turn <- struct{}{}:
		return true
	default:
	}
	pair.Peer().Flush() // what the caller left for its next wait
	select {
	case pair.Turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// overflow returns where the caller's sends spill, or nil if it may wait.
func (r *Route) overflow() *xmit.Overflow {
	if current := r.Engine.Dispatcher.Current(); current != nil {
		return &current.Overflow
	}
	if r.Engine.completer.Calling() {
		return &r.source.Overflow
	}
	return nil
}

// Recommended returns the largest unfragmented payload, or 0 while a send to
// the rank would wait.
func (r *Route) Recommended(to int) (int, error) {
	pair, _, err := r.Pair(to, 0)
	if err == nil {
		err = pair.Peer().Err()
	}
	if err != nil {
		return 0, err
	}
	if pair.Available() <= 0 || r.Engine.congested(to) {
		pair.Poll()
		return 0, nil
	}
	return r.Inline, nil
}

// NotSent is the error of a message that did not leave, or nil.
func (r *Route) NotSent(to int, cause error) error {
	if cause == nil {
		return nil
	}
	return r.failure(to, errs.NotSent(cause))
}

func (r *Route) failure(to int, err error) error {
	return fmt.Errorf("gex: %q to rank %d: %w", r.Handler.Name, to, err)
}
