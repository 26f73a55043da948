package send

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/intercept"
	"github.com/activemsg/activemsg/gex/internal/metadata"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// intercept begins the interceptors of a call, of which there are some.
func (r *Route) intercept(ctx context.Context, to int) (context.Context, intercept.Ends, error) {
	ctx, ends, err := r.Router.Interceptors.Begin(ctx, intercept.Info{Handler: r.Handler.Name, Peer: to, Stream: r.Handler.Kind == dispatch.Streams})
	return ctx, ends, r.NotSent(to, err)
}

// endInterceptors tells them the outcome of a call that was sent, and returns that with any panic of theirs.
func (r *Route) endInterceptors(to int, ends intercept.Ends, outcome error) error {
	err := ends.Run(outcome)
	if outcome == nil && err != nil {
		return r.failure(to, errs.OutcomeUnknown(err))
	}
	return err
}

// withPrefix puts before a request's header the time that ctx has left, if a rank that
// serves the handler wants it, and the metadata. It builds the result in room.
func (r *Route) withPrefix(ctx context.Context, head wire.Head, md, header, room []byte) (wire.Head, []byte, error) {
	// Half a buffer leaves room for any header, so that an empty payload needs no fragment.
	if limit := min(metadata.Max, r.Router.BufferSize/2); len(md) > limit {
		return head, header, fmt.Errorf("%w: its metadata has %d bytes and the limit is %d: move the rest to the payload", errs.ErrTooLarge, len(md), limit)
	}
	if deadline, has := ctx.Deadline(); has && r.entry.timed.Load() {
		head, room = head.With(wire.HasTimeout), wire.AppendWords(room, uint64(time.Until(deadline)))
	}
	if len(md) > 0 {
		head, room = head.With(wire.HasMetadata), wire.AppendPadding(append(wire.AppendWords(room, uint64(len(md))), md...))
	}
	if len(room) == 0 {
		return head, header, nil
	}
	return head.Grow(len(room)), append(room, header...), nil
}

// cancel tells the target of a call that has been sent, if it wants to know, that the
// caller has left.
func (r *Route) cancel(way *xmit.Route, id completion.ID, reason error) {
	if r.entry.cancellable.Load() {
		way.PostBehind(dispatch.CancelHead(reason), uint64(id))
	}
}

// A Request is a call that no goroutine waits in: an asynchronous one, or that of a stream.
// Its slot ends with the answer, or when the caller leaves. The zero value is ready for Begin.
type Request struct {
	Message
	// Context is the caller's, as the interceptors have left it.
	Context context.Context

	mu    sync.Mutex
	ended bool
	stop  func() bool // stops watching the context
}

// Begin takes the request past the interceptors, and gives it a slot. It returns the
// header to give to Start. Every watcher hears once, whatever it returns.
func (q *Request) Begin(ctx context.Context, r *Route, to int, header []byte, size int, watchers []completion.Watcher) (_ []byte, err error) {
	if !r.Router.Interceptors.Empty() {
		var ends intercept.Ends
		ctx, ends, err = r.intercept(ctx, to)
		if err != nil {
			r.Router.Completions.Tell(err, watchers...)
			return nil, err
		}
		watchers = append(ends.Callbacks(), watchers...)
	}
	q.Context = ctx
	q.Message, err = r.Begin(ctx, to, size, append(watchers, completion.Watcher{Stage: completion.Remote, Observer: q}))
	if err != nil {
		return nil, err
	}
	q.Head, header, err = r.withPrefix(ctx, q.Head, metadata.Outgoing(ctx), header, nil)
	if err != nil {
		return nil, q.End(err)
	}
	return header, nil
}

// Start is Message.Start. If the handler is cancellable, the end of the context then ends the call.
func (q *Request) Start(header, payload []byte) error {
	ctx := q.Context
	if err := q.Message.Start(ctx, header, gather.Slice(payload), true); err != nil || !q.Route.entry.cancellable.Load() {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.ended {
		q.stop = context.AfterFunc(ctx, func() { q.Leave(q.Context.Err()) })
	}
	return nil
}

// Complete implements completion.Observer.
func (q *Request) Complete(completion.Result) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ended = true
	if q.stop != nil {
		q.stop()
	}
}

// Leave ends a request that has started, here and at its target. It returns false if
// the request had ended.
func (q *Request) Leave(reason error) bool {
	r, to := q.Route, q.Way.Outbox.Rank
	open := r.Router.Completions.Remote(to, q.ID, completion.Result{Err: r.failure(to, errs.OutcomeUnknown(reason))})
	if open {
		r.cancel(q.Way, q.ID, reason)
	}
	return open
}
