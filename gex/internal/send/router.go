// Package send takes a message from a program's call to an outbox. It finds out
// whether the target serves the handler, waits for credit, and keeps track of
// replies and completions.
package send

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/intercept"
	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
)

// SoftLimit is the number of pending completions with one peer, or of callbacks
// that have not run, at which asynchronous sends wait.
const SoftLimit = 1 << 15

// Router holds the routes from a rank's endpoints to the handlers that it has registered.
// It wakes Progress when a peer answers a lookup.
type Router struct {
	peer.Config
	// Interceptors come before this rank's calls and streams.
	Interceptors intercept.Chain
	// Stranded is, on a client, why it has found no member since its last one went.
	Stranded atomic.Error
	// OnDrain, if set before Join, is the last step of Drain.
	OnDrain func(rank int)

	peers     *peer.Set
	completer *poller.Completer
	calls     callPool

	// mu guards the rest, each entry, and each route's map. No message takes it once
	// its route is ready.
	mu       sync.Mutex
	entries  map[string]*entry
	bySource map[*dispatch.Endpoint]map[*Route]struct{}
	lookups  uint64 // numbers them
	joining
}

// entry is a registered handler, as a destination on every rank.
type entry struct {
	handler     *dispatch.Handler
	routes      map[*dispatch.Endpoint]*Route // by source
	timed       atomic.Bool                   // some rank wants to know how long its callers wait
	cancellable atomic.Bool                   // and when they leave

	atJoin  bool             // it was in this rank's profile
	remotes map[int]*remote  // what is known of it on other ranks
	askers  map[int]struct{} // the ranks that have been told that it is served here
}

// NewRouter returns a router with no handlers.
func NewRouter(cfg peer.Config, peers *peer.Set, completer *poller.Completer) *Router {
	r := &Router{Config: cfg, peers: peers, completer: completer, entries: map[string]*entry{}, bySource: map[*dispatch.Endpoint]map[*Route]struct{}{}}
	peers.OnRecord(wire.Lookup, r.takeLookup)
	peers.OnRecord(wire.Serves, r.takeServes)
	peers.OnReplace(r.forget)
	return r
}

// Register adds a handler, and returns the route to it from its own endpoint. If there
// is a fault, or something else is wrong, every use of the route fails, and so does
// Join, or after that the next Quiesce.
func (r *Router) Register(h *dispatch.Handler, fn dispatch.Func, fault error) *Route {
	if fault == nil {
		r.mu.Lock()
		fault = r.Dispatcher.Register(h, fn)
		if fault == nil {
			defer r.mu.Unlock()
			t := &entry{handler: h, routes: map[*dispatch.Endpoint]*Route{}}
			r.entries[h.Name] = t
			r.announceLocked(h.Name, nil)
			return r.routeLocked(t, h.Endpoint)
		}
		r.mu.Unlock()
	}
	return r.newRoute(h, r.refuse(fmt.Errorf("handler %q: %w", h.Name, fault)))
}

// Endpoint returns the endpoint of that name. A fault is reported as by Register.
func (r *Router) Endpoint(name string) *dispatch.Endpoint {
	e, err := r.Dispatcher.Endpoint(name)
	if err != nil {
		_ = r.refuse(err) // every use of e fails with it too
	}
	return e
}

// refuse keeps a mistake for Join, or reports it if that is past.
func (r *Router) refuse(err error) error {
	r.mu.Lock()
	late := r.profiled
	if !late {
		r.faults = append(r.faults, err)
	}
	r.mu.Unlock()
	if late {
		r.Report(err)
	}
	return err
}

func (r *Router) newRoute(h *dispatch.Handler, fault error) *Route {
	inline := r.BufferSize - wire.HeadSize - 16 - wire.Pad(h.HeaderSize) // leaves room for an id and a timeout
	route := &Route{Router: r, Handler: h, Inline: min(inline, r.MaxPayload), fault: fault}
	route.spill = route.overflow
	return route
}

func (r *Router) routeLocked(t *entry, source *dispatch.Endpoint) *Route {
	route := t.routes[source]
	if route == nil {
		route = r.newRoute(t.handler, nil)
		route.entry, route.source, t.routes[source] = t, source, route
		if r.bySource[source] == nil {
			r.bySource[source] = map[*Route]struct{}{}
		}
		r.bySource[source][route] = struct{}{}
	}
	return route
}

// From returns the route to the same handler from another endpoint.
func (r *Route) From(source *dispatch.Endpoint) *Route {
	router := r.Router
	router.mu.Lock()
	defer router.mu.Unlock()
	if err := errors.Join(r.handlerFaultLocked(), router.Dispatcher.CheckEndpoint(source)); err != nil {
		return router.newRoute(r.Handler, err)
	}
	return router.routeLocked(r.entry, source)
}

// handlerFaultLocked says why the route's handler is not registered, if it is not.
func (r *Route) handlerFaultLocked() error {
	switch {
	case r.entry == nil:
		return r.fault
	case r.Router.entries[r.Handler.Name] != r.entry:
		return errFreed
	}
	return nil
}

var errFreed = fmt.Errorf("%w: the handler has been freed on this rank", errs.ErrInvalid)

// Free ends the handler on this rank, with all its routes.
func (r *Route) Free() error {
	router, t := r.Router, r.entry
	router.mu.Lock()
	defer router.mu.Unlock()
	if t == nil {
		return r.fault
	}
	if err := r.handlerFaultLocked(); err != nil {
		return fmt.Errorf("handler %q: %w", r.Handler.Name, err)
	}
	served := t.handler.Serves()
	router.Dispatcher.Free(t.handler)
	delete(router.entries, t.handler.Name)
	for _, route := range t.routes {
		route.closeLocked(errFreed)
	}
	if served {
		router.announceLocked(t.handler.Name, t.askers)
	}
	return nil
}

// FreeEndpoint ends an endpoint that has no handlers, and the routes from it.
func (r *Router) FreeEndpoint(e *dispatch.Endpoint) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.Dispatcher.FreeEndpoint(e); err != nil {
		return err
	}
	for route := range r.bySource[e] {
		route.closeLocked(fmt.Errorf("%w: the source endpoint %q has been freed", errs.ErrInvalid, e.Name))
	}
	delete(r.bySource, e)
	return nil
}

// MustNotWait says whether the caller is a plain handler, a callback or in Do.
func (r *Router) MustNotWait() bool {
	return !r.Dispatcher.Idle() && r.Dispatcher.Current() != nil || !r.completer.Idle() && r.completer.Calling()
}

// AwaitRoom waits, if the caller may, while completions with a rank are at the
// soft limit.
func (r *Router) AwaitRoom(ctx context.Context, rank int) error {
	if !r.tooManyPending(rank) || r.MustNotWait() {
		return nil
	}
	return r.Poller.Wait(ctx, r.Progress, wait.Reason{What: "completions", Rank: rank}, func() bool { return !r.tooManyPending(rank) })
}

func (r *Router) tooManyPending(rank int) bool {
	callbacks, _ := r.completer.Load()
	return callbacks >= SoftLimit || r.Completions.Congested(rank)
}
