package send

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/intercept"
	"github.com/activemsg/activemsg/gex/internal/metadata"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// call is a caller's wait for its reply. It is pooled: a wake-up that comes late
// only makes its next user look again.
type call struct {
	size    int // of the reply's header
	header  [8 + dispatch.MaxHeader]byte
	payload []byte
	large   []byte // the reply's payload, if the caller is to append it, and then release it
	release func()
	err     error
	done    cpu.Word
	ended   notify.List
}

// callPool holds the calls that are not in use. One caller at a time gets first, which costs
// far less than a sync.Pool.
type callPool struct {
	taken  cpu.Word // 1 while first is in use
	first  call
	others sync.Pool
}

func (p *callPool) get() *call {
	if p.taken.Load() == 0 && p.taken.CompareAndSwap(0, 1) {
		return &p.first
	}
	return p.getOther()
}

func (p *callPool) getOther() *call {
	if c, ok := p.others.Get().(*call); ok {
		return c
	}
	return new(call)
}

func (p *callPool) put(c *call) {
	if c.release != nil {
		c.release()
		c.large, c.release = nil, nil
	}
	c.payload, c.err = nil, nil
	c.done.Store(0)
	if c == &p.first {
		p.taken.Store(0)
	} else {
		p.others.Put(c)
	}
}

// Complete implements completion.Observer.
func (c *call) Complete(r completion.Result) {
	c.err = replyFault(&r, c.size)
	if c.err == nil {
		copy(c.header[:c.size], r.Data)
		if rest := r.Data[wire.Pad(c.size):]; r.Release != nil {
			c.large, c.release = rest, r.Release
		} else if len(rest) > 0 {
			c.payload = append(c.payload, rest...)
		}
	}
	c.done.Fence(1)
	c.ended.Wake()
}

// replyFault says why a result is not a reply with a header of size bytes, if it is not.
func replyFault(r *completion.Result, size int) error {
	if r.Err == nil && len(r.Data) < wire.Pad(size) {
		return errShortReply
	}
	return r.Err
}

var errShortReply = errs.OutcomeUnknown(fmt.Errorf("%w: a reply is shorter than its header", errs.ErrCorrupt))

func (c *call) isDone() bool { return c.done.Load() != 0 }

// Call sends a request and waits. It copies the reply's header to answer, and
// appends its payload to buf.
func (r *Route) Call(ctx context.Context, to int, header, payload, answer, buf []byte) (_ []byte, err error) {
	router := r.Router
	var ends intercept.Ends
	if !router.Interceptors.Empty() {
		ctx, ends, err = r.intercept(ctx, to)
		if err != nil {
			return buf, err
		}
	}
	c := router.calls.get()
	c.size, c.payload = len(answer), buf
	way, id, err := r.request(ctx, c, to, header, payload)
	if err != nil {
		router.calls.put(c)
		return buf, ends.Run(err)
	}
	err = r.wait(ctx, &c.ended, wait.Reason{What: "the reply", Rank: to, Detail: r.entry}, c.isDone)
	if err != nil && router.Completions.Abandon(id) {
		r.cancel(way, id, err)
		c.err = errs.OutcomeUnknown(err)
	}
	buf, err = c.payload, c.err
	if err == nil { // or else the room holds the request's prefix, or an earlier reply
		copy(answer, c.header[:])
	} else if errors.Is(err, errs.ErrOutcomeUnknown) || errors.Is(err, errs.ErrNotSent) {
		err = r.failure(to, err)
	}
	if c.release != nil {
		buf = append(buf, c.large...)
	}
	router.calls.put(c)
	if ends != nil {
		err = r.endInterceptors(to, ends, err)
	}
	return buf, err
}

// request sends a call's request, with a slot that c observes. If it fails, there is no slot.
func (r *Route) request(ctx context.Context, c *call, to int, bare, payload []byte) (*xmit.Route, completion.ID, error) {
	router := r.Router
	way, err := r.way(ctx, to, len(payload), true)
	if err == nil && router.MustNotWait() {
		err = errs.CannotWait("Call")
	}
	if err != nil {
		return nil, 0, r.NotSent(to, err)
	}
	way.Outbox.Prefetch()
	head, header := way.Head.WithID().With(wire.Awaited), bare
	md := metadata.Outgoing(ctx)
	if md != nil || r.entry.timed.Load() {
		// The reply's room serves, since the request is copied before a reply can come.
		head, header, err = r.withPrefix(ctx, head, md, bare, c.header[:0])
		if err != nil {
			return nil, 0, r.NotSent(to, err)
		}
	}
	id := router.Completions.Begin(to, completion.Remote, completion.Watcher{Stage: completion.Remote, Observer: c})
	if md == nil && len(payload) <= r.Inline && ctx.Err() == nil && way.Send(head, uint64(id), header, payload, nil, xmit.Adaptive) == nil {
		return way, id, nil
	}
	m := Message{r, way, head, id}
	err = m.send(ctx, header, gather.Slice(payload))
	if err != nil {
		router.Completions.Abandon(id)
		if m.Missed(err) {
			c.done.Store(0) // the member's end may have completed the slot
			return r.request(ctx, c, to, bare, payload)
		}
	}
	return way, id, err
}
