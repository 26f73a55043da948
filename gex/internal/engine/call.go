package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
)

// call is a caller's wait for its reply. It is pooled: a wake-up that comes late
// only makes its next user look again.
type call struct {
	size    int // of the reply's header
	header  [dispatch.MaxHeader + 8]byte
	request [dispatch.MaxHeader + 16]byte
	payload []byte
	large   []byte // the reply's payload, if the caller is to append it, and then release it
	release func()
	err     error
	done    cpu.Word
	ended   notify.List
}

// calls holds the calls that are not in use. A lone caller needs only the first.
type calls struct {
	first  atomic.Pointer[call]
	others sync.Pool
}

func (p *calls) get() (c *call) {
	if c = p.first.Load(); c != nil && p.first.CompareAndSwap(c, nil) {
		return c
	}
	if c, _ = p.others.Get().(*call); c == nil {
		c = new(call)
	}
	return c
}

func (p *calls) put(c *call) {
	if p.first.Load() != nil || !p.first.CompareAndSwap(nil, c) {
		p.others.Put(c)
	}
}

// Complete implements completion.Observer.
func (c *call) Complete(r completion.Result) {
	switch start := wire.Pad(c.size); {
	case r.Err != nil:
		c.err = r.Err
	case len(r.Data) == 8 && c.size == 8:
		*(*[8]byte)(c.header[:]) = [8]byte(r.Data)
	case len(r.Data) < start:
		c.err = errs.OutcomeUnknown(fmt.Errorf("%w: a reply of %d bytes", errs.ErrCorrupt, len(r.Data)))
	default:
		copy(c.header[:c.size], r.Data)
		if rest := r.Data[start:]; r.Release != nil {
			c.large, c.release = rest, r.Release
		} else if len(rest) > 0 {
			c.payload = append(c.payload, rest...)
		}
	}
	c.done.Fence(1)
	c.ended.Wake()
}

func (c *call) isDone() bool { return c.done.Load() != 0 }

// Call sends a request and waits. It copies the reply's header to answer, and
// appends its payload to buf.
func (r *Route) Call(ctx context.Context, to int, header, payload, answer, buf []byte) ([]byte, error) {
	e := r.Engine
	pair, head, err := r.Pair(to, len(payload))
	if err == nil && e.MustNotWait() {
		err = errs.CannotWait("Call")
	}
	if err != nil {
		return buf, r.NotSent(to, err)
	}
	c := e.calls.get()
	c.size, c.payload = len(answer), buf
	if r.Handler.Timed {
		header = withBudget(ctx, c.header[:0], header) // copied before any reply
	}
	head = head.With(wire.Tracked | wire.Awaited)
	id := e.Completions.Begin(to, completion.Remote, completion.Watcher{Stage: completion.Remote, Observer: c})

	var sent bool
	switch {
	case len(payload) > r.Inline || ctx.Err() != nil:
	case len(payload) == 0 && len(header) == 8:
		sent = pair.Brief(head.WithLen(16), uint64(id), wire.Word(header, 0))
	default:
		sent = pair.Quick(head, append(wire.AppendWords(c.request[:0], uint64(id)), header...), payload)
	}
	if !sent {
		if err := r.send(ctx, pair, head, id, header, gather.Slice(payload)); err != nil {
			e.Completions.Abandon(id)
			return buf, err
		}
	}
	if err := e.Wait(ctx, &c.ended, poller.Reason{What: "the reply", Rank: to, Detail: r}, c.isDone); err != nil && e.Completions.Abandon(id) {
		return buf, r.failure(to, errs.OutcomeUnknown(err))
	}

	if len(answer) == 8 {
		*(*[8]byte)(answer) = [8]byte(c.header[:])
	} else {
		copy(answer, c.header[:])
	}
	buf, err = c.payload, c.err
	if c.release != nil {
		buf = append(buf, c.large...)
		c.release()
		c.large, c.release = nil, nil
	}
	c.payload, c.err = nil, nil
	c.done.Store(0)
	e.calls.put(c)
	if err != nil && (errors.Is(err, errs.ErrOutcomeUnknown) || errors.Is(err, errs.ErrNotSent)) {
		err = r.failure(to, err)
	}
	return buf, err
}

// String names the handler in a wait's reason.
func (r *Route) String() string { return fmt.Sprintf("of %q", r.Handler.Name) }

// withBudget appends header and the time that the caller will wait, or 0.
func withBudget(ctx context.Context, b, header []byte) []byte {
	var budget time.Duration
	if deadline, timed := ctx.Deadline(); timed {
		budget = max(1, time.Until(deadline))
	}
	return wire.AppendWords(wire.AppendPadding(append(b, header...)), uint64(budget))
}
