package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// Send sends a message, and returns when payload is free again. It repeats the
// first case of Pair, which is too big to be inlined.
func (r *Route) Send(ctx context.Context, to int, header, payload []byte) error {
	if b := r.bound.Load(); b != nil && uint(to) < uint(len(b.pairs)) && len(payload) <= r.Inline && ctx.Err() == nil {
		switch pair := b.pairs[to].Load(); {
		case pair == nil:
		case len(payload) == 0 && len(header) == 8:
			if pair.Brief(b.head.WithLen(8), wire.Word(header, 0), 0) {
				return nil
			}
		case len(payload) == 0 && len(header) == 16:
			if pair.Brief(b.head.WithLen(16), wire.Word(header, 0), wire.Word(header, 1)) {
				return nil
			}
		case pair.Quick(b.head, header, payload):
			return nil
		}
	}
	return r.sendSlowly(ctx, to, header, payload)
}

//go:noinline
func (r *Route) sendSlowly(ctx context.Context, to int, header, payload []byte) error {
	if len(payload) <= r.Inline && ctx.Err() == nil {
		if pair, head, err := r.Pair(to, len(payload)); err == nil && pair.Send(head, 0, header, payload, nil) == nil {
			return nil
		}
	}
	return r.SendFrom(ctx, to, header, gather.Slice(payload))
}

// SendFrom is Send for a payload in any layout.
func (r *Route) SendFrom(ctx context.Context, to int, header []byte, payload gather.Cursor) error {
	pair, head, err := r.Pair(to, payload.Len())
	if err != nil {
		return r.NotSent(to, err)
	}
	return r.send(ctx, pair, head, 0, header, payload)
}

func (r *Route) send(ctx context.Context, pair *xmit.Pair, head wire.Head, id completion.ID, header []byte, payload gather.Cursor) error {
	if payload.Len() > r.Inline {
		return r.sendLarge(ctx, pair, head, id, header, payload)
	}
	return r.NotSent(pair.Peer().Rank, r.Admit(ctx, pair, func(spill *xmit.Overflow) error {
		if piece := payload.Peek(); len(piece) == payload.Len() {
			return pair.Send(head, uint64(id), header, piece, spill)
		}
		m, err := pair.Prepare(head, uint64(id), header, payload.Len(), spill)
		if err != nil {
			return err
		}
		return m.Commit(payload.CopyTo(m.Payload), xmit.Now)
	}))
}

// TrySend is Send, but fails with errs.ErrNoCredit where that would wait or spill.
func (r *Route) TrySend(to int, header, payload []byte) error {
	pair, head, err := r.Pair(to, len(payload))
	switch {
	case err != nil:
	case len(payload) <= r.Inline:
		err = pair.Send(head, 0, header, payload, nil)
	case pair.Available() <= 0:
		err = errs.ErrNoCredit // before the cost of an allocation
	default:
		m := r.newLarge(to, gather.Slice(payload), true)
		err = m.start(pair, head, 0, header, nil, xmit.Now)
	}
	if errors.Is(err, errs.ErrNoCredit) {
		pair.Poll()
		return errWouldWait
	}
	return r.NotSent(to, err)
}

// errWouldWait is made once, because programs meet it in loops.
var errWouldWait = errs.NotSent(errs.ErrNoCredit)

// SendAsync is SendFrom that waits only for credit. Every watcher hears once,
// whatever it returns.
func (r *Route) SendAsync(ctx context.Context, to int, header []byte, payload gather.Cursor, watchers []completion.Watcher) error {
	pair, head, id, err := r.Begin(ctx, to, payload.Len(), watchers)
	if err != nil {
		return err
	}
	e := r.Engine
	if payload.Len() <= r.Inline {
		err = r.send(ctx, pair, head, id, header, payload)
	} else {
		// A handler's own payload dies with it, and without a watcher the caller
		// would never learn when its buffer is free.
		m := r.newLarge(to, payload, len(watchers) == 0 || e.MustNotWait())
		m.local = id
		err = r.NotSent(to, r.Admit(ctx, pair, func(spill *xmit.Overflow) error { return m.start(pair, head, id, header, spill, xmit.Now) }))
		if err == nil {
			return nil
		}
	}
	e.Completions.Local(id, err)
	return err
}

// Begin records an asynchronous message, whose local stage the caller ends. If
// it fails, the watchers have heard.
func (r *Route) Begin(ctx context.Context, to, size int, watchers []completion.Watcher) (*xmit.Pair, wire.Head, completion.ID, error) {
	e := r.Engine
	pair, head, err := r.Pair(to, size)
	if err == nil && len(watchers) > 0 {
		err = e.AwaitRoom(ctx, to)
	}
	if err != nil {
		err = r.NotSent(to, err)
		e.Completions.Tell(err, watchers...)
		return nil, 0, 0, err
	}
	stages := completion.Local
	if slices.ContainsFunc(watchers, func(w completion.Watcher) bool { return w.Stage == completion.Remote }) {
		stages, head = stages|completion.Remote, head.With(wire.Tracked)
	}
	return pair, head, e.Completions.Begin(to, stages, watchers...), nil
}

// AwaitRoom waits, if the caller may, while completions with a rank are at the
// soft limit.
func (e *Engine) AwaitRoom(ctx context.Context, rank int) error {
	if !e.congested(rank) || e.MustNotWait() {
		return nil
	}
	return e.Wait(ctx, &e.Eased, poller.Reason{What: "completions", Rank: rank}, func() bool { return !e.congested(rank) })
}

func (e *Engine) congested(rank int) bool {
	callbacks, _ := e.completer.Load()
	return callbacks >= softLimit || e.Completions.Congested(rank)
}
