package gex

import (
	"context"
	"errors"
	"fmt"

	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/send"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/plain"
)

// Method calls the handler of one name, on any rank. Requests keep their order
// with messages between the same endpoints.
type Method[Req, Resp any] struct{ route *send.Route }

// HandleCall is Handle for a handler that replies, with a header and a payload.
// The reply's payload is copied as f returns, and may be the request's.
func HandleCall[Req, Resp any](rt *Runtime, name string, f func(ctx context.Context, m Message[Req]) (Resp, []byte, error), options ...HandlerOption) *Method[Req, Resp] {
	h := &dispatch.Handler{Name: name, Layout: plain.Layout[Req]() + " -> " + plain.Layout[Resp](), HeaderSize: plain.Size[Req](), Replies: true}
	var invoke dispatch.Func
	if f != nil {
		invoke = func(d *dispatch.Delivery, header, payload []byte) error {
			resp, reply, err := f(d.Context, Message[Req]{d.From, plain.Load[Req](header), payload})
			if err != nil {
				return err
			}
			return d.Reply(plain.Bytes(&resp), reply)
		}
	}
	fault := errors.Join(checkHeader[Req](), checkHeader[Resp]())
	if size := plain.Size[Resp](); size > MaxHeader {
		fault = fmt.Errorf("%w: its reply's header has %d bytes and the limit is %d: move the rest to the payload", ErrInvalid, size, MaxHeader)
	}
	return &Method[Req, Resp]{rt.register(h, invoke, options, fault)}
}

// From returns a Method that sends from the given endpoint, as Handler.From does.
func (m *Method[Req, Resp]) From(source *Endpoint) *Method[Req, Resp] {
	return &Method[Req, Resp]{routeFrom(m.route, source)}
}

// Free ends the handler on this rank, as Handler.Free does.
func (m *Method[Req, Resp]) Free() error { return errs.Failed("Free", m.route.Free()) }

// Call sends a request to a rank, and waits for the reply's header and payload.
// The handler's error comes back as a *RemoteError; see also [Sentinels]. If ctx
// ends first, the handler may still run.
func (m *Method[Req, Resp]) Call(ctx context.Context, to int, req Req, payload []byte) (Resp, []byte, error) {
	return m.CallAppend(ctx, to, req, payload, nil)
}

// CallAppend is Call, but appends the reply's payload to buf, which saves an
// allocation if it has the room.
func (m *Method[Req, Resp]) CallAppend(ctx context.Context, to int, req Req, payload, buf []byte) (resp Resp, _ []byte, err error) {
	buf, err = m.route.Call(ctx, to, plain.Bytes(&req), payload, plain.Bytes(&resp), buf)
	return resp, buf, err
}
