package dispatch

import (
	"errors"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// The bits of a Failure record's tag.
const (
	refused     = 1 << iota // the handler did not run
	cancellable             // the error means nothing to a caller that has left
)

// fail ends the call, and sends a Failure record.
func (d *Delivery) fail(err error) {
	h := d.handler
	switch left := d.callerLeft() != nil; {
	case left && d.refused:
		h.Skipped.Inc()
	case left:
		d.countLate(err)
	default:
		h.Failures.Inc()
	}
	d.sendFailure(d.finish(err))
}

// callerLeft returns why the caller of a cancellable handler no longer waits, or nil. It is
// asked after every wait that comes before the handler.
func (d *Delivery) callerLeft() error {
	if d.call == nil || !d.handler.Cancellable {
		return nil
	}
	return d.call.ended()
}

// countLate counts an error that no caller waits for any more. A panic is a bug, so it is
// also logged.
func (d *Delivery) countLate(err error) {
	d.handler.Failures.Inc()
	d.handler.LateErrors.Inc()
	if errors.Is(err, errs.ErrPanic) {
		d.flow.endpoint.d.cfg.Log.Error("gex: a handler panicked after its caller had left", "handler", d.handler.Name, "caller", d.From, "error", err)
	}
}

func (d *Delivery) sendFailure(err error) {
	h, tag := d.handler, 0
	if d.refused {
		tag |= refused
	}
	if h.Cancellable {
		tag |= cancellable
	}
	d.answer(wire.NewHead(wire.Failure, wire.Counted).WithTag(tag), nil, h.Sentinels.Append(wire.AppendText(nil, h.Name), err))
}

// Harmless says whether a Failure record can be ignored if its caller has left.
func Harmless(failure wire.Head) bool { return failure.Tag()&cancellable != 0 }

// ParseFailure returns the error in what follows the id of a Failure record from a rank.
func (d *Dispatcher) ParseFailure(from int, head wire.Head, b []byte) error {
	name, encoded, _ := wire.CutText(b) // Decode reports a record that is cut short
	var sentinels errs.Sentinels
	if h := d.Handler(name); h != nil {
		sentinels = h.Sentinels
	}
	failure := &errs.RemoteError{Rank: from, Handler: name, Err: sentinels.Decode(encoded)}
	if head.Tag()&refused != 0 {
		return errs.NotSent(failure)
	}
	return failure
}

// answer sends a record whose body is the message's id, a header and the rest.
func (d *Delivery) answer(h wire.Head, header, rest []byte) {
	mode := xmit.Adaptive
	if d.more {
		mode = xmit.ByInjector
	}
	h = d.quietIfAwaited(h).Grow(wire.Pad(len(header))).WithID()
	_ = d.flow.outbox.Control.Send(h, d.prefix.ID, header, rest, nil, mode) // a dead peer needs none
}

func (d *Delivery) quietIfAwaited(answer wire.Head) wire.Head {
	if d.head.Has(wire.Awaited) {
		return answer.With(wire.Quiet)
	}
	return answer
}

// Reply answers a call. The bytes are free when it returns.
func (d *Delivery) Reply(header, payload []byte) error {
	if limit := d.flow.maxPayload; len(payload) > limit {
		return errs.TooLarge("the reply", len(payload), limit)
	}
	if d.call != nil || d.ends != nil || d.began != 0 {
		if err := d.finish(nil); err != nil {
			return err
		}
	}
	if 8+wire.Pad(len(header))+len(payload) <= wire.MaxControl {
		d.answer(wire.NewHead(wire.Reply, wire.Counted), header, payload)
	} else {
		d.replyInFragments(header, payload)
	}
	return nil
}

func (d *Delivery) replyInFragments(header, payload []byte) {
	whole := gather.List([][]byte{wire.AppendPadding(append([]byte(nil), header...)), payload})
	r := &largeReply{head: d.quietIfAwaited(wire.NewHead(wire.ReplyPart, wire.Counted)), id: d.prefix.ID, rest: whole}
	r.Transfer = xmit.Transfer{Source: &r.rest, Size: whole.Len(), Framer: r}
	d.flow.outbox.Start(&r.Transfer, xmit.Immediate)
	r.Keep(whole)
}

// largeReply is a reply that travels in fragments.
type largeReply struct {
	xmit.Transfer
	head wire.Head
	id   uint64
	rest gather.Cursor
}

func (r *largeReply) Frame(body []byte, offset, n int) (wire.Head, []byte, int) {
	return r.head, wire.AppendWords(body, r.id, uint64(r.Size), uint64(offset)), n
}

func (r *largeReply) Done(int, error) {}
