package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// Delivery is the message that a handler is running for.
type Delivery struct {
	Context context.Context
	From    int

	flow    *Flow
	handler *Handler
	head    wire.Head
	id      uint64
	more    bool   // other messages follow, so that answers can share a write
	release func() // of a Long payload
	scratch []byte
}

// The tag of a Failure record.
const (
	Failed  = iota // the handler ran
	Refused        // it did not
)

// unresolved says why a Long message never reached its handler.
type unresolved struct{ error }

func (u unresolved) Unwrap() error { return u.error }

// unpack takes a message's body apart, and lands a Long payload that came in it.
// So the endpoint's owner calls it, even for a concurrent handler: later messages
// must find the payload in place.
func (d *Delivery) unpack(body []byte) (header, payload []byte, err error) {
	if d.head.Has(wire.Tracked) {
		d.id, body = wire.Word(body, 0), body[8:]
	}
	payload = body[d.handler.prefix:]
	if d.head.Has(wire.Long) {
		if payload, d.release, err = d.flow.endpoint.d.Resolve(payload); err != nil {
			err = unresolved{err}
		}
	}
	return body, payload, err
}

// conclude tells whoever should know how the handler ended.
func (d *Delivery) conclude(err error) {
	if d.release != nil {
		d.release()
		d.release = nil
	}
	switch tracked := d.head.Has(wire.Tracked); {
	case err == nil && tracked && !d.handler.Replies:
		d.scratch = wire.AppendWords(d.scratch[:0], d.id)
		d.answer(wire.NewHead(wire.Ack, 0), nil)
	case err == nil:
	case tracked && errors.As(err, new(unresolved)):
		d.fail(Refused, err)
	case tracked:
		d.fail(Failed, err)
	default:
		d.handler.Failures.Inc()
		cfg := &d.flow.endpoint.d.cfg
		cfg.Report(fmt.Errorf("a message from rank %d: %w", d.From, &errs.RemoteError{Rank: cfg.Rank, Handler: d.handler.Name, Err: err}))
	}
}

func (d *Delivery) fail(how int, err error) {
	d.handler.Failures.Inc()
	name := d.handler.Name
	d.scratch = d.handler.Sentinels.Append(append(append(wire.AppendWords(d.scratch[:0], d.id), byte(len(name))), name...), err)
	d.answer(wire.NewHead(wire.Failure, wire.Counted).Route(0, how), nil)
}

// ReadFailure returns the error in a Failure record from a rank. The handlers no
// longer change by then.
func (d *Dispatcher) ReadFailure(from int, name, encoded []byte) *errs.RemoteError {
	var sentinels errs.Sentinels
	if i := slices.IndexFunc(d.handlers, func(h *Handler) bool { return h.Name == string(name) }); i >= 0 {
		sentinels = d.handlers[i].Sentinels
	}
	return &errs.RemoteError{Rank: from, Handler: string(name), Err: sentinels.Decode(encoded)}
}

// answer sends a record whose body is scratch and then rest.
func (d *Delivery) answer(h wire.Head, rest []byte) {
	mode := xmit.Now
	if d.more {
		mode = xmit.Soon
	}
	if d.head.Has(wire.Awaited) {
		h = h.With(wire.Quiet)
	}
	_ = d.flow.peer.Post(h, d.scratch, rest, mode) // a dead peer needs none
}
