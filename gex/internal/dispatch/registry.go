package dispatch

import (
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
)

// The limits of one rank.
const (
	MaxHeader    = 256
	maxHandlers  = 1 << 16
	maxEndpoints = 1 << 8
	MaxName      = 255
)

// A Func runs the program's handler for a message. header may go on into the payload.
// If the handler Replies, it calls d.Reply or returns an error.
type Func func(d *Delivery, header, payload []byte) error

// Kind says what a handler serves.
type Kind uint8

// The kinds. Only calls and streams have metadata and interceptors, and can be cancelled.
const (
	Messages Kind = iota // also batches and queries
	Calls
	Streams
)

// Handler is a registered handler. Its exported fields do not change after Register.
type Handler struct {
	Name        string
	Layout      string // of its header, and of its reply and sentinels if it has any
	HeaderSize  int
	Kind        Kind
	Replies     bool
	Concurrent  bool
	Cancellable bool
	ForClients  bool
	Endpoint    *Endpoint
	Sentinels   errs.Sentinels

	fn          atomic.Pointer[Func] // nil if this rank does not serve it, or no longer does
	headerSpace int                  // HeaderSize, padded as on the wire
	quickness   quickness
	refusal     error // set only in a stand-in for a handler that this rank lacks

	Messages, Bytes     cpu.Word // written by the reader
	Failures            atomic.Uint64
	Skipped, LateErrors atomic.Uint64   // calls whose callers left before it ran, and before it failed
	Time                atomic.Duration // kept by the watchdog
}

// Serves says whether messages to h run here.
func (h *Handler) Serves() bool { return h.fn.Load() != nil }

// Register adds a handler. With a nil fn, this rank only sends to it.
func (d *Dispatcher) Register(h *Handler, fn Func) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch err := d.CheckEndpoint(h.Endpoint); {
	case err != nil:
		return err
	case h.HeaderSize > MaxHeader:
		return fmt.Errorf("%w: its header has %d bytes and the limit is %d: move the rest to the payload", errs.ErrInvalid, h.HeaderSize, MaxHeader)
	case h.Cancellable && h.Kind == Messages:
		return fmt.Errorf("%w: gex.Cancellable is for calls and streams: leave it out", errs.ErrInvalid)
	case h.ForClients && h.Kind == Messages:
		return fmt.Errorf("%w: gex.ForClients is for calls and streams: leave it out", errs.ErrInvalid)
	case d.handlers[h.Name] != nil:
		return fmt.Errorf("%w: the name is registered twice: give each handler its own", errs.ErrInvalid)
	case !validName(h.Name):
		return errName
	case len(d.handlers) == maxHandlers:
		return fmt.Errorf("%w: this rank has %d handlers, which is the limit: free some", errs.ErrInvalid, maxHandlers)
	}
	if fn != nil {
		h.fn.Store(&fn)
	}
	h.Layout, h.headerSpace = clip(h.Layout), wire.Pad(h.HeaderSize)
	h.Endpoint.handlers++
	d.handlers[h.Name] = h
	return nil
}

// Free removes a registered handler. Its messages that have not begun are refused.
func (d *Dispatcher) Free(h *Handler) {
	d.mu.Lock()
	defer d.mu.Unlock()
	h.fn.Store(nil)
	h.Endpoint.handlers--
	delete(d.handlers, h.Name)
}

// Handler returns the handler of that name, or nil.
func (d *Dispatcher) Handler(name string) *Handler {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.handlers[name]
}

// Handlers returns the registered handlers, in no order.
func (d *Dispatcher) Handlers() []*Handler {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.handlers))
}

var errName = fmt.Errorf("%w: a name is 1 to %d bytes of UTF-8", errs.ErrInvalid, MaxName)

func validName(name string) bool { return name != "" && len(name) <= MaxName && utf8.ValidString(name) }

// Endpoint returns the endpoint of that name, and makes it if need be. If it
// cannot, it also returns why, and every use of that endpoint fails so.
func (d *Dispatcher) Endpoint(name string) (*Endpoint, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var fault error
	switch e := d.findEndpoint(name); {
	case e != nil && e.Declared():
		return e, nil
	case !validName(name):
		fault = errName
	case d.declared == maxEndpoints:
		fault = fmt.Errorf("%w: this rank has %d endpoints, which is the limit: free some", errs.ErrInvalid, maxEndpoints)
	default:
		e = d.ensureLocked(name)
		e.declared.Store(true)
		d.declared++
		return e, nil
	}
	e := newEndpoint(d, name)
	e.fault = fmt.Errorf("endpoint %q: %w", name, fault)
	return e, e.fault
}

// CheckEndpoint says why the program cannot use e with this dispatcher, if it cannot.
func (d *Dispatcher) CheckEndpoint(e *Endpoint) error {
	if e.d != d {
		return fmt.Errorf("%w: endpoint %q belongs to another runtime", errs.ErrInvalid, e.Name)
	}
	return e.Err()
}

// Err says why the program cannot use e, if it cannot.
func (e *Endpoint) Err() error {
	if e.fault == nil && !e.Declared() {
		return fmt.Errorf("%w: endpoint %q has been freed", errs.ErrInvalid, e.Name)
	}
	return e.fault
}

// FreeEndpoint ends the program's use of an endpoint that has no handlers.
func (d *Dispatcher) FreeEndpoint(e *Endpoint) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch err := d.CheckEndpoint(e); {
	case err != nil:
		return err
	case e.Name == "":
		return fmt.Errorf("%w: the default endpoint lasts until Close", errs.ErrInvalid)
	case e.handlers > 0:
		return fmt.Errorf("%w: endpoint %q still has %d handlers: free them first", errs.ErrInvalid, e.Name, e.handlers)
	}
	e.declared.Store(false)
	d.declared--
	d.sweepLocked()
	return nil
}

// newFlow returns the flow of a peer's pair to the endpoint of that name. If the
// program has none, one is made all the same, so that a single owner refuses the
// messages in their order and returns their credit.
func (d *Dispatcher) newFlow(in *Inbound, pair uint64, endpoint string) *flow {
	d.mu.Lock()
	defer d.mu.Unlock()
	e := d.ensureLocked(endpoint)
	e.flows++
	f := &flow{
		outbox: in.outbox, endpoint: e, calls: &in.calls, rank: in.outbox.Rank, incarnation: in.incarnation, pair: pair,
		window: d.cfg.Window, overdraft: d.cfg.BufferSize, maxPayload: d.cfg.MaxPayload, pool: &d.tasks.pool, budget: &e.large,
	}
	if in.client != nil {
		f.client, f.pool, f.budget = in.client, &d.tasks.ofClients, &e.largeOfClients
		f.window, f.overdraft, f.maxPayload = wire.ClientWindow, wire.MaxRecord, wire.ClientMaxPayload
	}
	f.quantum = int64(f.window / 4)
	return f
}

// endFlow ends a pair. A client's counts against its limit for as long as its messages wait,
// or each new pair would bring a new window.
func (in *Inbound) endFlow(f *flow) {
	delete(in.flows, f.pair)
	if in.client != nil {
		in.client.ended = append(in.client.ended, f)
	}
	in.d.mu.Lock()
	defer in.d.mu.Unlock()
	f.endpoint.flows--
	in.d.sweepLocked()
}

func (d *Dispatcher) findEndpoint(name string) *Endpoint {
	all := d.Endpoints()
	if i := slices.IndexFunc(all, func(e *Endpoint) bool { return e.Name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

func (d *Dispatcher) ensureLocked(name string) *Endpoint {
	e := d.findEndpoint(name)
	if e == nil {
		e = newEndpoint(d, name)
		d.setEndpointsLocked(append(slices.Clone(d.Endpoints()), e))
	}
	return e
}

// sweepLocked forgets the endpoints that nothing can reach any more. One that is
// still busy is left for the next sweep, since quiescence must see it.
func (d *Dispatcher) sweepLocked() {
	unused := func(e *Endpoint) bool { return !e.Declared() && e.flows == 0 && e.state.Load() == idle }
	d.setEndpointsLocked(slices.DeleteFunc(slices.Clone(d.Endpoints()), unused))
}

func (d *Dispatcher) setEndpointsLocked(all []*Endpoint) {
	d.endpoints.Store(&all)
	d.several.Store(len(all) > 1)
}
