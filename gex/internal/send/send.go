package send

import (
	"context"
	"errors"
	"slices"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// Send sends a message, and returns when payload is free again. It first offers the
// message to the outbox. If anything is in the way, SendFrom deals with that.
func (r *Route) Send(ctx context.Context, to int, header, payload []byte) error {
	way := r.ready.Get(to)
	if way != nil && len(payload) <= r.Inline && ctx.Err() == nil && way.Send(way.Head, 0, header, payload, nil, xmit.Adaptive) == nil {
		return nil
	}
	return r.sendSlice(ctx, to, header, payload)
}

// sendSlice keeps the cursor out of Send's frame.
//
//go:noinline
func (r *Route) sendSlice(ctx context.Context, to int, header, payload []byte) error {
	return r.SendFrom(ctx, to, header, gather.Slice(payload))
}

// SendFrom is Send for a payload in any layout.
func (r *Route) SendFrom(ctx context.Context, to int, header []byte, payload gather.Cursor) error {
	way, err := r.Way(ctx, to, payload.Len())
	if err != nil {
		return r.NotSent(to, err)
	}
	return r.send(ctx, way, way.Head, 0, header, payload)
}

// send waits for credit, and returns when the payload is free again.
func (r *Route) send(ctx context.Context, way *xmit.Route, head wire.Head, id completion.ID, header []byte, payload gather.Cursor) error {
	if payload.Len() > r.Inline {
		return r.sendLarge(ctx, way, head, id, header, payload)
	}
	return r.NotSent(way.Outbox().Rank, r.Admit(ctx, way, func(spill *xmit.Overflow) error {
		if piece := payload.Peek(); len(piece) == payload.Len() {
			return way.Send(xmit.Sized(head, header), uint64(id), header, piece, spill, xmit.Adaptive)
		}
		m, err := way.Prepare(head, uint64(id), header, payload.Len(), spill)
		if err != nil {
			return err
		}
		return m.Commit(payload.CopyTo(m.Payload))
	}))
}

// TrySend is Send, but fails with errs.ErrNoCredit where that would wait or spill.
func (r *Route) TrySend(to int, header, payload []byte) error {
	way, err := r.way(context.Background(), to, len(payload), false)
	switch {
	case err != nil:
	case len(payload) <= r.Inline:
		err = way.Send(way.Head, 0, header, payload, nil, xmit.Adaptive)
	case way.Congested():
		err = errs.ErrNoCredit // before the cost of an allocation
	default:
		err = r.newLarge(to, gather.Slice(payload), true).start(way, way.Head, 0, header, nil, xmit.Adaptive)
	}
	if errors.Is(err, errs.ErrNoCredit) {
		way.Pair().WillRetry()
		return errWouldWait
	}
	return r.NotSent(to, err)
}

// errWouldWait is made once, because programs meet it in loops.
var errWouldWait = errs.NotSent(errs.ErrNoCredit)

// SendAsync is SendFrom that waits only for credit. Every watcher hears once,
// whatever it returns.
func (r *Route) SendAsync(ctx context.Context, to int, header []byte, payload gather.Cursor, watchers []completion.Watcher) error {
	way, head, id, err := r.Begin(ctx, to, payload.Len(), watchers)
	if err != nil {
		return err
	}
	if payload.Len() <= r.Inline {
		err = r.send(ctx, way, head, id, header, payload)
	} else {
		// A handler's own payload dies with it, and without a watcher the caller
		// would never learn when its buffer is free.
		m := r.newLarge(to, payload, len(watchers) == 0 || r.Router.MustNotWait())
		m.local = id
		err = r.NotSent(to, r.Admit(ctx, way, func(spill *xmit.Overflow) error { return m.start(way, head, id, header, spill, xmit.Adaptive) }))
		if err == nil {
			return nil
		}
	}
	r.Router.Completions.Local(id, err)
	return err
}

// Begin records an asynchronous message, whose local stage the caller ends. If
// it fails, the watchers have heard.
func (r *Route) Begin(ctx context.Context, to, size int, watchers []completion.Watcher) (*xmit.Route, wire.Head, completion.ID, error) {
	router := r.Router
	way, err := r.Way(ctx, to, size)
	if err == nil && len(watchers) > 0 {
		err = router.AwaitRoom(ctx, to)
	}
	if err != nil {
		err = r.NotSent(to, err)
		router.Completions.Tell(err, watchers...)
		return nil, 0, 0, err
	}
	stages, head := completion.Local, way.Head
	if slices.ContainsFunc(watchers, func(w completion.Watcher) bool { return w.Stage == completion.Remote }) {
		stages, head = stages|completion.Remote, head.With(wire.HasID)
	}
	return way, head, router.Completions.Begin(to, stages, watchers...), nil
}
