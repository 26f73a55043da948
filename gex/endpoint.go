package gex

import (
	"context"

	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/errs"
)

// Endpoint is an independent lane of a rank, with its own queue and credit for
// each peer. Its plain handlers run one at a time, so the state that they share
// needs no lock. Different endpoints run in parallel.
type Endpoint struct {
	rt    *Runtime
	inner *dispatch.Endpoint
}

// Endpoint returns the endpoint of that name. The default one is named "". Make
// any other before Join.
func (rt *Runtime) Endpoint(name string) *Endpoint {
	return &Endpoint{rt, rt.engine.Dispatcher.Endpoint(name)}
}

// Do runs f on the caller's goroutine while none of the endpoint's plain
// handlers runs, so that f can touch their state. Like them, f must not wait.
func (e *Endpoint) Do(ctx context.Context, f func()) error {
	return errs.Failed("Do", e.inner.Do(ctx, !e.rt.engine.MustNotWait(), f))
}
