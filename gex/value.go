package gex

import (
	"cmp"
	"context"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/send"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
)

// ValueHandler sends ordinary Go values to the handler of one name.
type ValueHandler[T any] struct {
	route *send.Route
	coder *coder[T]
	rt    *Runtime
}

// HandleValue is Handle for values of any type, which a codec turns into payloads.
// f may keep v. Join does not compare the ranks' types or codecs.
func HandleValue[T any](rt *Runtime, name string, codec Codec[T], f func(ctx context.Context, from int, v T) error, options ...HandlerOption) *ValueHandler[T] {
	c := newCoder(codec)
	h := &dispatch.Handler{Name: name, Layout: "an encoded value"}
	var invoke dispatch.Func
	if f != nil {
		invoke = func(d *dispatch.Delivery, _, payload []byte) error {
			v, err := c.decode(payload)
			if err != nil {
				return err
			}
			return f(d.Context, d.From, v)
		}
	}
	return &ValueHandler[T]{rt.register(h, invoke, options, c.fault), c, rt}
}

// From returns a ValueHandler that sends from the given endpoint, as
// [Handler.From] does.
func (h *ValueHandler[T]) From(source *Endpoint) *ValueHandler[T] {
	return &ValueHandler[T]{routeFrom(h.route, source), h.coder, h.rt}
}

// Free ends the handler on this rank, as [Handler.Free] does.
func (h *ValueHandler[T]) Free() error { return errs.Failed("Free", h.route.Free()) }

// Send is Handler.Send for a value.
func (h *ValueHandler[T]) Send(ctx context.Context, to int, v T) error {
	buf, err := h.coder.encode(v)
	if err != nil {
		return h.route.NotSent(to, err)
	}
	defer h.coder.spare.Put(buf)
	return h.route.Send(ctx, to, nil, *buf)
}

// SendAsync is Handler.SendAsync for a value, which is free again when it returns.
func (h *ValueHandler[T]) SendAsync(ctx context.Context, to int, v T, done ...Completion) error {
	buf, err := h.coder.encode(v)
	if err != nil {
		return h.rt.refuse(h.route, to, err, done)
	}
	if len(*buf) <= h.route.Inline { // a larger one is read after SendAsync returns
		defer h.coder.spare.Put(buf)
	}
	var room [4]completion.Watcher
	return h.route.SendAsync(ctx, to, nil, gather.Slice(*buf), watch(h.rt.engine, room[:0], done))
}

// ValueMethod calls the handler of one name with ordinary Go values.
type ValueMethod[Req, Resp any] struct {
	route    *send.Route
	request  *coder[Req]
	response *coder[Resp]
}

// HandleValueCall is HandleCall for values of any type, each with its codec.
func HandleValueCall[Req, Resp any](rt *Runtime, name string, request Codec[Req], response Codec[Resp],
	f func(ctx context.Context, from int, req Req) (Resp, error), options ...HandlerOption,
) *ValueMethod[Req, Resp] {
	m := &ValueMethod[Req, Resp]{request: newCoder(request), response: newCoder(response)}
	h := &dispatch.Handler{Name: name, Layout: "an encoded value -> an encoded value", Kind: dispatch.Calls, Replies: true}
	var invoke dispatch.Func
	if f != nil {
		invoke = func(d *dispatch.Delivery, _, payload []byte) error {
			req, err := m.request.decode(payload)
			if err != nil {
				return err
			}
			resp, err := f(d.Context, d.From, req)
			if err != nil {
				return err
			}
			buf, err := m.response.encode(resp)
			if err != nil {
				return err
			}
			defer m.response.spare.Put(buf)
			return d.Reply(nil, *buf)
		}
	}
	m.route = rt.register(h, invoke, options, cmp.Or(m.request.fault, m.response.fault))
	return m
}

// From returns a ValueMethod that sends from the given endpoint, as
// [Handler.From] does.
func (m *ValueMethod[Req, Resp]) From(source *Endpoint) *ValueMethod[Req, Resp] {
	return &ValueMethod[Req, Resp]{routeFrom(m.route, source), m.request, m.response}
}

// Free ends the handler on this rank, as [Handler.Free] does.
func (m *ValueMethod[Req, Resp]) Free() error { return errs.Failed("Free", m.route.Free()) }

// Call is Method.Call for values. If the reply cannot be decoded, the error
// matches ErrInvalid and ErrOutcomeUnknown.
func (m *ValueMethod[Req, Resp]) Call(ctx context.Context, to int, req Req) (resp Resp, _ error) {
	buf, err := m.request.encode(req)
	if err != nil {
		return resp, m.route.NotSent(to, err)
	}
	defer m.request.spare.Put(buf)
	reply, err := m.route.Call(ctx, to, nil, *buf, nil, nil)
	if err != nil {
		return resp, err
	}
	resp, err = m.response.decode(reply)
	if err != nil {
		return resp, errs.Failed("Call", errs.OutcomeUnknown(err))
	}
	return resp, nil
}
