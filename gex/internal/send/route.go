package send

import (
	"context"
	"errors"
	"fmt"

	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/byrank"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/xmit"
)

// Route leads from one endpoint to one handler, on any rank. It has an xmit.Route,
// called a way here, for each rank that it has been used for.
type Route struct {
	ready byrank.Table[xmit.Route] // the ways to the ranks that are known to serve the handler
	// Inline is the largest payload that is not fragmented.
	Inline  int
	Router  *Router
	Handler *dispatch.Handler

	entry  *entry // nil if the handler could not be registered
	source *dispatch.Endpoint
	fault  error // why it cannot be used
	ways   map[destination]*xmit.Route
}

// destination is where a handler runs.
type destination struct {
	rank     int
	endpoint string
}

// Way returns the way to a rank, if a payload of size bytes may be sent there.
func (r *Route) Way(ctx context.Context, to, size int) (*xmit.Route, error) {
	return r.way(ctx, to, size, true)
}

// way is Way, which waits only if mayWait is set and the caller may.
func (r *Route) way(ctx context.Context, to, size int, mayWait bool) (*xmit.Route, error) {
	router := r.Router
	way := r.ready.Get(to)
	if way != nil && uint(size) <= uint(router.MaxPayload) && router.Peers.Ready() == nil {
		return way, nil
	}
	switch err := router.Peers.Check(to); {
	case r.entry == nil:
		return nil, r.fault
	case err != nil:
		return nil, err
	case size < 0:
		return nil, fmt.Errorf("%w: a payload of %d bytes", errs.ErrInvalid, size)
	case size > router.MaxPayload:
		return nil, errs.TooLarge("it", size, router.MaxPayload)
	}
	return r.find(ctx, to, mayWait && !router.MustNotWait())
}

func (r *Route) openLocked(to int, endpoint string) (*xmit.Route, error) {
	if way := r.ways[destination{to, endpoint}]; way != nil {
		return way, nil
	}
	expected := dispatch.Signature{Name: r.Handler.Name, Layout: r.Handler.Layout, Endpoint: endpoint}
	way, err := r.Router.Peers.Get(to).Outbox.Open(r.source.Name, endpoint, expected.Append(nil), r.Handler.HeaderSize)
	if err != nil {
		return nil, err
	}
	if r.ways == nil {
		r.ways = map[destination]*xmit.Route{}
	}
	r.ways[destination{to, endpoint}] = way
	return way, nil
}

// closeLocked makes every later use of the route fail with err.
func (r *Route) closeLocked(err error) {
	for to, way := range r.ways {
		r.ready.Set(to.rank, nil)
		way.Close(err)
	}
	r.fault, r.ways = err, nil
	delete(r.entry.routes, r.source)
	delete(r.Router.bySource[r.source], r)
	r.Router.Progress.Wake() // ends the waits for lookups
}

// Admit calls try, a send on way, until it has credit. A caller that must not
// wait spills instead.
func (r *Route) Admit(ctx context.Context, way *xmit.Route, try func(spill *xmit.Overflow) error) error {
	pair, first := way.Pair(), false // among the senders that wait
	defer func() {
		if first {
			<-pair.First
		}
	}()
	for router := r.Router; ; {
		if err := ctx.Err(); err != nil {
			return err
		}
		spill := r.overflow()
		err := try(spill)
		if errors.Is(err, errs.ErrOverflow) {
			return fmt.Errorf("%w: handlers have sent %d bytes beyond their credit: send from a concurrent handler, or raise Limits.MaxOverflow", err, spill.Bytes())
		}
		if !errors.Is(err, errs.ErrNoCredit) {
			return err
		}
		why := wait.Reason{What: "credit", Rank: way.Outbox().Rank}
		if !first {
			queued := wait.Parked{Reason: why, Since: router.Clock.Now()}
			first = becomeFirst(ctx, way)
			if !first {
				return router.Poller.Failure(queued, ctx.Err())
			}
		}
		if err := router.Poller.Wait(ctx, &pair.Credited, why, func() bool { return !way.Congested() }); err != nil {
			return err
		}
	}
}

// becomeFirst queues behind the pair's other waiting senders. They all leave if the
// peer fails or the runtime closes, so only ctx can end it early.
func becomeFirst(ctx context.Context, way *xmit.Route) bool {
	first := way.Pair().First
	select {
	case first <- struct{}{}:
		return true
	default:
	}
	way.Outbox().Flush() // what the caller left for its next wait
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
	if r.Router.Completer.Calling() {
		return &r.source.Overflow
	}
	return nil
}

// Recommended returns the largest unfragmented payload, or 0 while a send to
// the rank would wait.
func (r *Route) Recommended(to int) (int, error) {
	way, err := r.way(context.Background(), to, 0, false)
	if err == nil {
		err = way.Outbox().Err()
	}
	if err != nil {
		return 0, err
	}
	if way.Congested() || r.Router.congested(to) {
		way.Pair().WillRetry()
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

// String names the handler in a wait's reason.
func (t *entry) String() string { return fmt.Sprintf("of %q", t.handler.Name) }
