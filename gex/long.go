package gex

import (
	"context"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/rma"
	"github.com/activemsg/activemsg/internal/plain"
	"github.com/activemsg/activemsg/internal/segment"
)

// SendLong sends a long message to the owner of dst. The payload, of dst's length,
// lands in dst; then the handler runs, in order with the pair's other messages,
// with that memory as its Payload. Limits.MaxPayload does not apply.
//
// It returns when payload may be reused, and like Send never waits in a plain
// handler. The payload may land before earlier messages are handled, and even if
// the call fails. If only the target can tell that dst is stale, that may be
// reported as a handler's error is.
func (h *Handler[H]) SendLong(ctx context.Context, dst Ref, header H, payload []byte) error {
	return h.SendLongVAsync(ctx, dst.All(), header, whole(payload))
}

// SendLongAsync is SendLong with completions, which work as for SendAsync.
func (h *Handler[H]) SendLongAsync(ctx context.Context, dst Ref, header H, payload []byte, done ...Completion) error {
	return h.SendLongVAsync(ctx, dst.All(), header, whole(payload), done...)
}

// SendLongV is SendLong for lists and strided blocks: a put, after all of which
// the handler runs. Its Payload is the whole of the Ref that dst was made from.
func (h *Handler[H]) SendLongV(ctx context.Context, dst Region, header H, payload Buffers) error {
	return h.SendLongVAsync(ctx, dst, header, payload)
}

// SendLongVAsync is SendLongV with completions, which work as for SendAsync.
func (h *Handler[H]) SendLongVAsync(ctx context.Context, dst Region, header H, payload Buffers, done ...Completion) error {
	var room [4]completion.Watcher
	l := rma.Long{Transfer: transfer(dst, payload, segment.Write), Route: h.route}
	return h.rt.memory.Send(ctx, &l, plain.Bytes(&header), watch(h.rt.engine, room[:0], done))
}
