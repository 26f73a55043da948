package gex

import (
	"context"
	"fmt"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/send"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/plain"
)

// MaxHeader is the largest size of the header of a message or reply: 256 bytes.
const MaxHeader = dispatch.MaxHeader

// Message is what a handler receives.
type Message[H any] struct {
	From   int
	Header H
	// Payload is valid until the handler returns. Unless the message is long, it
	// is aligned to 8 bytes. Its capacity is its length, so append copies it.
	Payload []byte
	// Incarnation is that of the sender: see [Member].
	Incarnation uint64
}

// Handler sends messages to the handler of one name, on any rank. Messages from
// one endpoint to one endpoint are dispatched in the order sent.
type Handler[H any] struct {
	route *send.Route
	rt    *Runtime
}

// Handle registers f under a name, and returns the means to send to it. The header
// type H has no pointers and at most MaxHeader bytes, and ranks must agree on its
// fields. A rank that only sends may pass a nil f. Join reports any mistake.
//
// Handle may also be called after Join. A mistake then fails every use of the result,
// and the next Quiesce or Close. Until a rank has registered the handler, messages to
// it fail with ErrNoHandler, so follow the registration with [Runtime.Quiesce].
//
// f's context ends when the runtime closes. Its error or panic goes to the sender
// if that waits for remote completion; if not, it is logged and fails this rank's
// next Quiesce or Close.
//
// Unless it is [Concurrent], f must not wait, not even for another goroutine. If it
// does, and that goroutine uses f's context for a Call, Send or Do that needs f's
// endpoint, or for Quiesce, the call fails after a second with ErrWouldDeadlock. A
// goroutine that f does not wait for may use the context freely.
func Handle[H any](rt *Runtime, name string, f func(ctx context.Context, m Message[H]) error, options ...HandlerOption) *Handler[H] {
	h := &dispatch.Handler{Name: name, Layout: plain.Layout[H](), HeaderSize: plain.Size[H]()}
	var invoke dispatch.Func
	if f != nil {
		invoke = func(d *dispatch.Delivery, header, payload []byte) error {
			h, from, incarnation := plain.Load[H](header), d.From, d.Incarnation // so that the Message is not zeroed first
			return f(d.Context, Message[H]{from, h, payload, incarnation})
		}
	}
	return &Handler[H]{rt.register(h, invoke, options, checkHeader[H]()), rt}
}

func checkHeader[H any]() error {
	if err := plain.Check[H](); err != nil {
		return fmt.Errorf("%w; put the rest in the payload, or register with HandleValue or HandleValueCall", err)
	}
	return nil
}

// From returns a Handler that sends from the given endpoint, and so in a queue
// of its own. Otherwise messages leave from the handler's own endpoint.
func (h *Handler[H]) From(source *Endpoint) *Handler[H] {
	return &Handler[H]{routeFrom(h.route, source), h.rt}
}

// Free ends the handler on this rank, without waiting, so that its name can be used
// again. A message that is running finishes. Those that have not begun, and later ones,
// fail at their senders with ErrNoHandler; to lose none, call [Runtime.Quiesce] first.
// What this rank has sent still leaves, but its later sends fail with ErrInvalid, also
// through the results of From. Close frees all handlers.
func (h *Handler[H]) Free() error { return errs.Failed("Free", h.route.Free()) }

// Send sends a message to a rank, which may be this one. When it returns, payload
// may be reused. It waits for credit, which comes back as the target handles
// earlier messages; in a plain handler, a callback or Do it never waits.
func (h *Handler[H]) Send(ctx context.Context, to int, header H, payload []byte) error {
	return h.route.Send(ctx, to, plain.Bytes(&header), payload)
}

// TrySend is Send, but fails with ErrNoCredit instead of waiting.
func (h *Handler[H]) TrySend(to int, header H, payload []byte) error {
	return h.route.TrySend(to, plain.Bytes(&header), payload)
}

// SendAsync is Send, but tells of the message's progress through completions, and
// leaves payload in use until the first of them. ctx bounds only the wait for
// credit. Each completion fires exactly once, even if SendAsync fails.
func (h *Handler[H]) SendAsync(ctx context.Context, to int, header H, payload []byte, done ...Completion) error {
	var room [4]completion.Watcher
	return h.route.SendAsync(ctx, to, plain.Bytes(&header), gather.Slice(payload), watch(h.rt.engine, room[:0], done))
}

// SendV is Send for a payload that is gathered from a list or from strided blocks.
func (h *Handler[H]) SendV(ctx context.Context, to int, header H, payload Buffers) error {
	if payload.fault != nil {
		return h.route.NotSent(to, payload.fault)
	}
	return h.route.SendFrom(ctx, to, plain.Bytes(&header), payload.cursor)
}

// SendVAsync is SendAsync for such a payload.
func (h *Handler[H]) SendVAsync(ctx context.Context, to int, header H, payload Buffers, done ...Completion) error {
	if payload.fault != nil {
		return h.rt.refuse(h.route, to, payload.fault, done)
	}
	var room [4]completion.Watcher
	return h.route.SendAsync(ctx, to, plain.Bytes(&header), payload.cursor, watch(h.rt.engine, room[:0], done))
}

// refuse ends an asynchronous send that cannot start.
func (rt *Runtime) refuse(route *send.Route, to int, cause error, done []Completion) error {
	err := route.NotSent(to, cause)
	rt.engine.Completions.Tell(err, watch(rt.engine, nil, done)...)
	return err
}

// Multicast is Send to each of the ranks. A mistake in any of them sends nothing;
// a rank that is down does not keep the message from the others.
func (h *Handler[H]) Multicast(ctx context.Context, to []int, header H, payload []byte) error {
	return h.route.Multicast(ctx, to, plain.Bytes(&header), payload)
}

// MulticastAsync is Multicast with completions, each of which fires once, when
// its stage has ended for all the ranks.
func (h *Handler[H]) MulticastAsync(ctx context.Context, to []int, header H, payload []byte, done ...Completion) error {
	return h.route.MulticastAsync(ctx, to, plain.Bytes(&header), payload, watch(h.rt.engine, nil, done))
}

// RecommendedPayload returns the largest payload that goes to a rank in one
// piece, or 0 while the way there is congested and a send would wait.
func (h *Handler[H]) RecommendedPayload(to int) (int, error) {
	size, err := h.route.Recommended(to)
	return size, errs.Failed("RecommendedPayload", err)
}
