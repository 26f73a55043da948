package conformance

import (
	"context"
	"sync"
	"testing"
	"time"

	"go.uber.org/atomic"
)

// soon is the context of a call that can only end by its deadline. Its time starts
// when the call first asks for it, so a slow start cannot keep the call from waiting.
func soon(t *testing.T, ctx context.Context) context.Context {
	c := &lazyDeadline{Context: ctx}
	c.start = sync.OnceValue(func() context.Context {
		timed, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		t.Cleanup(cancel)
		c.started.Store(true)
		return timed
	})
	return c
}

type lazyDeadline struct {
	context.Context
	start   func() context.Context
	started atomic.Bool
}

func (c *lazyDeadline) Deadline() (time.Time, bool) { return c.start().Deadline() }
func (c *lazyDeadline) Done() <-chan none           { return c.start().Done() }

func (c *lazyDeadline) Err() error {
	if c.started.Load() {
		return c.start().Err()
	}
	return c.Context.Err()
}

// imminent returns a context whose deadline is due, but expires only when the test says.
func imminent(ctx context.Context) (_ context.Context, expire func()) {
	ctx, expire = context.WithCancel(ctx)
	return dueDeadline{ctx, time.Now()}, expire
}

type dueDeadline struct {
	context.Context
	due time.Time
}

func (c dueDeadline) Deadline() (time.Time, bool) { return c.due, true }

func (c dueDeadline) Err() error {
	if c.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

// ended returns a context that was cancelled.
func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
