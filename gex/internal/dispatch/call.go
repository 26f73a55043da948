package dispatch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
)

// The tag of a Cancel record says why the caller has left.
const (
	cancelled = iota
	expired
	dropped
)

// CancelHead returns the head of the Cancel record of a caller that leaves for a reason.
func CancelHead(reason error) wire.Head {
	h := wire.NewHead(wire.Cancel, 0)
	switch {
	case errors.Is(reason, context.DeadlineExceeded):
		return h.WithTag(expired)
	case errors.Is(reason, errs.ErrDropped):
		return h.WithTag(dropped)
	}
	return h.WithTag(cancelled)
}

// The causes with which a handler's context ends for those reasons.
var (
	errCancelled = fmt.Errorf("%w by the caller", context.Canceled)
	errDropped   = fmt.Errorf("%w: the caller's end of the stream was %w", context.Canceled, errs.ErrDropped)
)

// deadlineSlack is how far a call's deadline here may lag behind its caller's news that it
// has passed. Within that the call waits for its own, so that derived contexts expire too.
const deadlineSlack = 10 * time.Millisecond

// call is the context of one call's handler. Most handlers never look at theirs, so the
// standard context behind it, with its timer and its place under the runtime's, is made on
// first use.
type call struct {
	parent   context.Context // set before the handler runs
	deadline time.Time       // zero if it has none

	mu    sync.Mutex // orders the making of inner with the setting of cause
	inner atomic.Pointer[innerContext]
	cause atomic.Pointer[error] // why it has ended, unless by its deadline or with its parent
}

type innerContext struct {
	context.Context
	cancel context.CancelCauseFunc
	stop   context.CancelFunc // of the timer
}

func newCall(h wire.Head, timeout time.Duration) *call {
	c := new(call)
	if h.Has(wire.HasTimeout) {
		c.deadline = time.Now().Add(timeout)
	}
	return c
}

// Deadline implements context.Context.
func (c *call) Deadline() (time.Time, bool) { return c.deadline, !c.deadline.IsZero() }

// Done implements context.Context.
func (c *call) Done() <-chan struct{} { return c.context().Done() }

// Err implements context.Context.
func (c *call) Err() error {
	if c.inner.Load() == nil && c.ended() == nil && c.parent.Err() == nil {
		return nil
	}
	return c.context().Err()
}

// Value implements context.Context. Package context finds the inner one through it, and
// so needs no goroutine to end a derived context.
func (c *call) Value(key any) any {
	if inner := c.inner.Load(); inner != nil {
		return inner.Value(key)
	}
	return c.parent.Value(key)
}

func (c *call) context() context.Context {
	if inner := c.inner.Load(); inner != nil {
		return inner
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if inner := c.inner.Load(); inner != nil {
		return inner
	}
	inner, deadline, cause := &innerContext{Context: c.parent, stop: func() {}}, c.deadline, c.cause.Load()
	if cause != nil && errors.Is(*cause, context.DeadlineExceeded) {
		deadline = time.Now()
	} else if cause != nil {
		deadline = time.Time{}
	}
	if !deadline.IsZero() {
		inner.Context, inner.stop = context.WithDeadline(c.parent, deadline)
	}
	inner.Context, inner.cancel = context.WithCancelCause(inner.Context)
	if cause != nil {
		inner.cancel(*cause)
	}
	c.inner.Store(inner)
	return inner
}

// ended returns why the call's own context has ended, or nil.
func (c *call) ended() error {
	if cause := c.cause.Load(); cause != nil {
		return *cause
	}
	if !c.deadline.IsZero() && time.Until(c.deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}

// end ends the context, unless it has ended. *cause does not change afterwards.
func (c *call) end(cause *error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.deadline.IsZero() && time.Until(c.deadline) <= 0 {
		cause = &context.DeadlineExceeded // which came first, even if nobody has looked
	}
	c.cause.CompareAndSwap(nil, cause)
	inner := c.inner.Load()
	if inner == nil || cause == &context.DeadlineExceeded && !c.deadline.IsZero() && time.Until(c.deadline) < deadlineSlack {
		return
	}
	inner.cancel(*cause)
	inner.stop()
}

// calls holds one peer's calls to cancellable handlers, from their arrival to their answer.
// So a Cancel record also finds one that waits in an inbox.
type calls struct {
	mu   sync.Mutex
	byID map[uint64]*call
}

func (t *calls) get(id uint64) *call {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

func (t *calls) remove(id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, id)
}

func (t *calls) endAll(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.byID {
		c.end(&cause)
	}
}

// admitCall notes the arrival of a checked request for a cancellable handler. Its
// timeout counts from now.
func (in *Inbound) admitCall(h wire.Head, body []byte) error {
	var p wire.Prefix
	p.Parse(h, body)
	t, c := &in.calls, newCall(h, p.Timeout)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID[p.ID] != nil {
		return wire.Malformed(h, "its id is in use")
	}
	t.byID[p.ID] = c
	return nil
}

// Cancel takes a Cancel record. Its call may have been answered, or be yet to come, in
// which case another Cancel follows that.
func (in *Inbound) Cancel(h wire.Head, id uint64) {
	switch c := in.calls.get(id); {
	case c == nil:
	case h.Tag() == expired:
		c.end(&context.DeadlineExceeded)
	case h.Tag() == dropped:
		c.end(&errDropped)
	default:
		c.end(&errCancelled)
	}
}
