package dispatch

import (
	"context"
	"fmt"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// Inbound takes the records of one peer's pairs. Only the reader calls it.
type Inbound struct {
	// Messages and Bytes count the messages that have arrived, and their payloads.
	Messages, Bytes cpu.Word

	d        *Dispatcher
	outbox   *xmit.Outbox
	bindings []*bindingPage   // by tag
	flows    map[uint64]*flow // by the peer's id for the pair
	spare    queue            // gathers the handlers of messages that are bound for an inbox
	calls    calls

	incarnation uint64  // the peer's
	client      *client // nil for a member
}

// Bindings are kept in pages, since their Bind records may come in any order.
const pageSize = 256

type bindingPage [pageSize]binding

// unbound stands for every page that no Bind record has touched. It is never written.
var unbound bindingPage

// binding is the receiving end of an xmit.Route. Its flow is nil while its tag is not bound.
type binding struct {
	flow     *flow
	handler  *Handler
	expected *Signature // by the sender
	// The kind and flags of the last message that passed the check, and where in its body
	// the payload started. Later messages like it need no check.
	form  uint32
	start int32
}

// noForm is the form of no record.
const noForm = 1 << 31

// NewInbound returns the receiving side of the peer that outbox leads to.
func (d *Dispatcher) NewInbound(outbox *xmit.Outbox, incarnation uint64) *Inbound {
	return &Inbound{d: d, outbox: outbox, incarnation: incarnation, flows: map[uint64]*flow{}, calls: calls{byID: map[uint64]*call{}}}
}

// binding returns a tag's binding, whose flow is nil if the tag is not bound.
func (in *Inbound) binding(tag int) *binding {
	page := &unbound
	if uint(tag)/pageSize < uint(len(in.bindings)) {
		page = in.bindings[uint(tag)/pageSize]
	}
	return &page[uint(tag)%pageSize]
}

// Bind takes a Bind record.
func (in *Inbound) Bind(h wire.Head, body []byte) error {
	expected, ok := ParseSignature(body[min(8, len(body)):])
	if !ok || in.binding(h.Tag()).flow != nil {
		return wire.Malformed(h, "it names no handler, or its tag is in use")
	}
	pair := wire.Word(body, 0)
	if in.client != nil {
		if err := in.checkClientBind(h, pair, expected.Endpoint); err != nil {
			return err
		}
	}
	f := in.flows[pair]
	if f == nil {
		f = in.d.newFlow(in, pair, expected.Endpoint)
		in.flows[pair] = f
	}
	if f.endpoint.Name != expected.Endpoint {
		return wire.Malformed(h, "its pair leads to another endpoint")
	}
	f.routes++
	page := h.Tag() / pageSize
	for page >= len(in.bindings) {
		in.bindings = append(in.bindings, &unbound)
	}
	if in.bindings[page] == &unbound {
		in.bindings[page] = new(bindingPage)
	}
	in.bindings[page][h.Tag()%pageSize] = binding{flow: f, handler: in.find(&expected), expected: &expected, form: noForm}
	return nil
}

// find returns the handler that a sender expects, or else a stand-in that refuses
// every message.
func (in *Inbound) find(expected *Signature) *Handler {
	h := in.d.Handler(expected.Name)
	switch {
	case h == nil || !h.Serves() || in.client != nil && !h.ForClients:
		return &Handler{Name: expected.Name}
	case h.Layout != expected.Layout || h.Endpoint.Name != expected.Endpoint:
		return &Handler{Name: expected.Name, refusal: Mismatch(*expected, []int{in.outbox.Rank}, h.Signature(), []int{in.d.cfg.Rank})}
	}
	return h
}

// Unbind takes an Unbind record.
func (in *Inbound) Unbind(h wire.Head, body []byte) error {
	r := in.binding(h.Tag())
	if r.flow == nil || len(body) < 8 || r.flow.assembling() {
		return errNoRoute(h)
	}
	f, last := r.flow, wire.Word(body, 0) != 0
	*r = binding{}
	f.routes--
	if last && f.routes > 0 {
		return wire.Malformed(h, "it ends a pair that has other routes")
	}
	if last {
		in.endFlow(f)
	}
	return nil
}

// Close forgets all that the peer has bound or begun to send, and cancels its calls.
func (in *Inbound) Close(down error) {
	in.calls.endAll(fmt.Errorf("%w: %w", context.Canceled, down))
	for _, f := range in.flows {
		f.drop()
		in.endFlow(f)
	}
	in.bindings = nil
}

// check checks a Message or Open record for its binding, and sets r.start for it. Every
// request for a cancellable handler comes here.
func (in *Inbound) check(r *binding, h wire.Head, body []byte) error {
	if r.flow == nil || r.flow.assembling() {
		return errNoRoute(h)
	}
	if !r.handler.Serves() {
		r.handler = in.find(r.expected) // it may have been registered since
	}
	r.form, r.start = noForm, int32(wire.PrefixLen(h, body)+r.handler.headerSpace)
	switch {
	case h.Has(wire.Bulk | wire.Counted), r.handler.Replies && !h.Has(wire.HasID), h.Has(wire.Long) && in.d.resolve == nil,
		in.client != nil && (!h.Has(wire.HasID) || h.Has(wire.Long)):
		return wire.Malformed(h, "its flags do not suit its handler")
	case int(r.start) > len(body):
		return wire.Malformed(h, "it is shorter than its header")
	case r.handler.Cancellable:
		return in.admitCall(h, body)
	case h.Kind() == wire.Message && !h.Has(wire.HasMetadata): // whose length varies
		r.form = h.Form()
	}
	return nil
}

// checked says whether h is that of a message like the last that passed the check.
func (r *binding) checked(h wire.Head) bool {
	return r.form == h.Form() && h.Len() >= int(r.start) && r.handler.Serves()
}

// Deliver takes whole messages of one pair from the start of b, which has at least one,
// and returns their size. It stops before a later one that needs a check. b lies in the
// pass's buffer. If the poller can claim their endpoint they become its work, and else
// they are copied to the inbox.
func (in *Inbound) Deliver(pass *poller.Pass, b []byte) (size int, err error) {
	h := wire.HeadAt(b, 0)
	r := in.binding(h.Tag())
	if !r.checked(h) || r.flow.assembling() {
		if err := in.check(r, h, b[wire.HeadSize:][:h.Len()]); err != nil {
			return 0, err
		}
	}
	f, to := r.flow, &in.spare
	if f.endpoint.claim(pass) {
		to = &f.endpoint.work
	}
	before := len(to.handlers)
	size = in.addEqual(to, r, b)
	if size < len(b) {
		size += in.addFollowing(to, f, b[size:])
	}
	messages := len(to.handlers) - before
	in.Messages.Add(uint64(messages))
	pass.Messages += messages
	if to == &in.spare {
		to.handlers = to.handlers[:0]
		return size, f.enqueue(to.handlers[:messages], b[:size])
	}
	to.add(f, b[:size], messages)
	return size, nil
}

// addEqual adds b's first message, and unless each needs a check those behind it that have the
// same head, as in a burst. They need no lookup, and are counted together. It returns their size.
func (in *Inbound) addEqual(to *queue, r *binding, b []byte) (size int) {
	h := wire.HeadAt(b, 0)
	handlers, n, step := append(to.handlers, r.handler), 1, h.Size()
	if r.form == noForm {
		b = b[:step]
	}
	for size = step; size+step <= len(b) && wire.HeadAt(b, size) == h; size += step {
		handlers, n = append(handlers, r.handler), n+1
	}
	to.handlers = handlers
	in.count(r.handler, n, n*(h.Len()-int(r.start)))
	return size
}

// addFollowing adds the whole messages of f at the start of b that need no check, and returns their size.
func (in *Inbound) addFollowing(to *queue, f *flow, b []byte) (size int) {
	for size+wire.HeadSize <= len(b) {
		h := wire.HeadAt(b, size)
		r := in.binding(h.Tag())
		if r.flow != f || size+h.Size() > len(b) {
			break
		}
		if !r.checked(h) { // apart, so that the compiler branches instead of building a flag
			break
		}
		size += h.Size()
		in.count(r.handler, 1, h.Len()-int(r.start))
		to.handlers = append(to.handlers, r.handler)
	}
	return size
}

// count notes a handler's messages, and their payloads. The caller adds to in.Messages.
func (in *Inbound) count(h *Handler, messages, bytes int) {
	h.Messages.Add(uint64(messages))
	if bytes > 0 {
		in.Bytes.Add(uint64(bytes))
		h.Bytes.Add(uint64(bytes))
	}
}

func errNoRoute(h wire.Head) error {
	return wire.Malformed(h, "its tag is not bound, or it interrupts a large message")
}
