package gex

import (
	"context"
	"fmt"

	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/send"
	"github.com/activemsg/activemsg/internal/errs"
)

var (
	errNoEndpoint = fmt.Errorf("%w: the endpoint is nil: get one from Runtime.Endpoint", ErrInvalid)
	errNoFunction = fmt.Errorf("%w: the function is nil", ErrInvalid)
)

// Endpoint is a group of a rank's handlers, with its own queue and credit for
// each peer. Its plain handlers run one at a time, so the state that they share
// needs no lock. Different endpoints run in parallel.
type Endpoint struct {
	rt    *Runtime
	inner *dispatch.Endpoint
}

// Endpoint returns the endpoint of that name. The default one is named "". A
// name that is new on this rank makes an endpoint, before or after Join.
func (rt *Runtime) Endpoint(name string) *Endpoint {
	return &Endpoint{rt, rt.engine.Router.Endpoint(name)}
}

// Do runs f on the caller's goroutine while none of the endpoint's plain
// handlers runs, so that f can touch their state. Like them, f must not wait.
func (e *Endpoint) Do(ctx context.Context, f func()) error {
	switch {
	case e == nil:
		return errs.Failed("Do", errNoEndpoint)
	case f == nil:
		return errs.Failed("Do", errNoFunction)
	}
	if err := e.inner.Err(); err != nil { // it has no handlers, so f would exclude none
		return errs.Failed("Do", err)
	}
	return errs.Failed("Do", e.inner.Do(ctx, !e.rt.engine.MustNotWait(), f))
}

// Free ends the endpoint on this rank, once its handlers have been freed. Messages that
// were sent from it still leave, and later uses fail with ErrInvalid. The default
// endpoint cannot be freed. Close frees all endpoints.
func (e *Endpoint) Free() error {
	if e == nil {
		return errs.Failed("Free", errNoEndpoint)
	}
	return errs.Failed("Free", e.rt.engine.Router.FreeEndpoint(e.inner))
}

// routeFrom returns the route to the same handler from another endpoint. A nil
// one is reported as a mistake of registration, and fails every send.
func routeFrom(route *send.Route, source *Endpoint) *send.Route {
	if source == nil {
		return route.Router.Register(route.Handler, nil, fmt.Errorf("in From: %w", errNoEndpoint))
	}
	return route.From(source.inner)
}
