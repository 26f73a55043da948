package send

import (
	"context"
	"errors"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/xmit"
)

// Send sends a message, and returns when payload is free again. It first offers the
// message to the outbox. If anything is in the way, SendFrom deals with that.
func (r *Route) Send(ctx context.Context, to int, header, payload []byte) error {
	if ctx.Err() == nil && len(payload) <= r.Inline {
		if way := r.ready.Get(to); way != nil && way.Send(way.Head, 0, header, payload, r.spill, xmit.Adaptive) == nil {
			return nil
		}
	}
	return r.sendSlice(ctx, to, header, payload)
}

// sendSlice keeps the cursor off Send's stack.
//
//go:noinline
func (r *Route) sendSlice(ctx context.Context, to int, header, payload []byte) error {
	return r.SendFrom(ctx, to, header, gather.Slice(payload))
}

// SendFrom is Send for a payload in any layout.
func (r *Route) SendFrom(ctx context.Context, to int, header []byte, payload gather.Cursor) error {
	m, err := r.Message(ctx, to, payload.Len())
	if err != nil {
		return err
	}
	return m.send(ctx, header, payload)
}

// send waits for credit, and returns when the payload is free again.
func (m *Message) send(ctx context.Context, header []byte, payload gather.Cursor) error {
	if !m.inline(payload.Len()) {
		return m.sendLarge(ctx, header, payload)
	}
	return m.Route.NotSent(m.Way.Outbox.Rank, m.Enqueue(ctx, header, payload))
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
		err = newLarge(&Message{Route: r, Way: way, Head: way.Head}, gather.Slice(payload), true).start(header, nil, xmit.Adaptive)
	}
	if errors.Is(err, errs.ErrNoCredit) {
		way.Pair.WillRetry()
		return errWouldWait
	}
	return r.NotSent(to, err)
}

// errWouldWait is made once, because programs meet it in loops.
var errWouldWait = errs.NotSent(errs.ErrNoCredit)

// SendAsync is SendFrom that waits only for credit. Every watcher hears once,
// whatever it returns.
func (r *Route) SendAsync(ctx context.Context, to int, header []byte, payload gather.Cursor, watchers []completion.Watcher) error {
	m, err := r.Begin(ctx, to, payload.Len(), watchers)
	if err != nil {
		return err
	}
	return m.Start(ctx, header, payload, len(watchers) > 0)
}

// Start waits for credit, sends a message from Begin, and sees to the end of its local
// stage. Unless the caller watches for that, the payload is free when it returns.
func (m *Message) Start(ctx context.Context, header []byte, payload gather.Cursor, watched bool) error {
	r := m.Route
	if m.inline(payload.Len()) {
		return m.End(m.Enqueue(ctx, header, payload))
	}
	large := newLarge(m, payload, !watched || r.Router.MustNotWait()) // a handler's own payload dies with it
	large.local = m.ID
	if err := large.startWithCredit(ctx, header, xmit.Adaptive); err != nil {
		return m.End(err)
	}
	return nil
}
