package send

import (
	"context"
	"fmt"

	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/byrank"
	"github.com/activemsg/activemsg/internal/errs"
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

	spill  xmit.Spill // overflow, bound once
	entry  *entry     // nil if the handler could not be registered
	source *dispatch.Endpoint
	fault  error // why it cannot be used
	ways   map[destination]*xmit.Route
}

// destination is where a handler runs.
type destination struct {
	rank     int
	endpoint string
}

// way returns the way to a rank, if a payload of size bytes may be sent there. It waits
// only if mayWait is set and the caller may.
func (r *Route) way(ctx context.Context, to, size int, mayWait bool) (*xmit.Route, error) {
	way := r.ready.Get(to)
	if way != nil && uint(size) <= uint(r.Router.MaxPayload) && r.Router.peers.Ready() == nil {
		return way, nil
	}
	return r.checkAndFind(ctx, to, size, mayWait)
}

func (r *Route) checkAndFind(ctx context.Context, to, size int, mayWait bool) (*xmit.Route, error) {
	router := r.Router
	switch err := router.peers.Check(to); {
	case r.entry == nil:
		return nil, r.fault
	case router.Client && to != 0:
		return nil, fmt.Errorf("%w %d: a client calls only rank 0, which is whichever member it has", errs.ErrUnknownRank, to)
	case err != nil:
		return nil, err
	case size < 0:
		return nil, fmt.Errorf("%w: a payload of %d bytes", errs.ErrInvalid, size)
	case size > router.MaxPayload:
		return nil, errs.TooLarge("it", size, router.MaxPayload)
	}
	if err := router.peers.CanLink(to); err != nil {
		return nil, err
	}
	mayWait = mayWait && !router.MustNotWait()
	if router.Client {
		return r.findMember(ctx, mayWait)
	}
	return r.find(ctx, to, mayWait)
}

func (r *Route) openLocked(to int, endpoint string) (*xmit.Route, error) {
	p := r.Router.peers.Get(to)
	if err := p.Leaving(); err != nil {
		return nil, err
	}
	if way := r.ways[destination{to, endpoint}]; way != nil && way.Outbox == p.Outbox {
		return way, nil
	}
	expected := dispatch.Signature{Name: r.Handler.Name, Layout: r.Handler.Layout, Endpoint: endpoint}
	way, err := p.Outbox.Open(r.source.Name, endpoint, expected.Append(nil), r.Handler.HeaderSize)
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

// Recommended returns the largest unfragmented payload, or 0 while a send to
// the rank would wait.
func (r *Route) Recommended(to int) (int, error) {
	way, err := r.way(context.Background(), to, 0, false)
	if err == nil {
		err = way.Outbox.Err()
	}
	if err != nil {
		return 0, err
	}
	if way.Congested() || r.Router.tooManyPending(to) {
		way.Pair.WillRetry()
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
