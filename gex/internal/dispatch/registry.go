package dispatch

import (
	"fmt"
	"slices"
	"unicode/utf8"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
)

// Limits of the wire format.
const (
	MaxHeader    = 256
	maxHandlers  = 1 << 16
	maxEndpoints = 1 << 8
	maxName      = 255
)

// Handler is a registered handler.
type Handler struct {
	Name       string
	Layout     string // of its header, and of its reply and sentinels if it has any
	HeaderSize int
	Replies    bool
	Concurrent bool
	Endpoint   *Endpoint
	Sentinels  errs.Sentinels
	// Invoke runs it. If it Replies, Invoke calls d.Reply or returns an error.
	// Without Invoke, this rank only sends to the handler.
	Invoke func(d *Delivery, header, payload []byte) error

	// What the job agreed on, set by Bind.
	ID, Target int    // Target is the endpoint's number
	Timed      bool   // a time budget follows the header
	servedBy   []bool // by profile
	prefix     int    // the header's size on the wire

	Messages, Bytes cpu.Word // the reader's
	Failures        atomic.Uint64
}

// Register adds a handler, unless fault or something else is wrong with it.
// Profile reports that again.
func (d *Dispatcher) Register(h *Handler, fault error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case fault != nil:
	case !d.Owns(h.Endpoint):
		fault = fmt.Errorf("%w: its endpoint belongs to another runtime", errs.ErrInvalid)
	case h.HeaderSize > MaxHeader:
		fault = fmt.Errorf("%w: its header has %d bytes and the limit is %d: move the rest to the payload", errs.ErrInvalid, h.HeaderSize, MaxHeader)
	case slices.ContainsFunc(d.handlers, func(other *Handler) bool { return other.Name == h.Name }):
		fault = fmt.Errorf("%w: the name is registered twice: give each handler its own", errs.ErrInvalid)
	default:
		fault = d.checkName(h.Name)
	}
	if fault != nil {
		return d.refuse(fmt.Errorf("handler %q: %w", h.Name, fault))
	}
	d.handlers = append(d.handlers, h)
	return nil
}

// Endpoint returns the endpoint of that name, and makes it if need be.
func (d *Dispatcher) Endpoint(name string) *Endpoint {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := d.Endpoints()
	if i := slices.IndexFunc(all, func(e *Endpoint) bool { return e.Name == name }); i >= 0 {
		return all[i]
	}
	e := newEndpoint(d, name)
	if err := d.checkName(name); err != nil {
		e.Fault = d.refuse(fmt.Errorf("endpoint %q: %w", name, err))
	}
	all = append(slices.Clone(all), e)
	d.endpoints.Store(&all)
	return e
}

func (d *Dispatcher) checkName(name string) error {
	if d.sealed {
		return fmt.Errorf("%w: it comes too late: register it before Join", errs.ErrInvalid)
	}
	if name == "" || len(name) > maxName || !utf8.ValidString(name) {
		return fmt.Errorf("%w: a name is 1 to %d bytes of UTF-8", errs.ErrInvalid, maxName)
	}
	return nil
}

func (d *Dispatcher) refuse(err error) error {
	if d.sealed {
		d.cfg.Report(err)
	} else {
		d.faults = append(d.faults, err)
	}
	return err
}

// Serves says whether a rank runs h.
func (d *Dispatcher) Serves(rank int, h *Handler) bool { return h.servedBy[d.profileOf[rank]] }

// Lookup checks the route of a message from a peer. It returns the handler, and
// the length of what comes before the payload in the record's body.
func (d *Dispatcher) Lookup(h wire.Head) (handler *Handler, prefix int, _ error) {
	if h.Tag() >= len(d.byID) || d.byID[h.Tag()] == nil || h.Source() >= d.nEndpoints {
		return nil, 0, wire.Malformed(h, "no such handler or endpoint")
	}
	handler = d.byID[h.Tag()]
	if h.Has(wire.Bulk|wire.Counted) || handler.Replies && !h.Has(wire.Tracked) || h.Has(wire.Long) && d.Resolve == nil {
		return nil, 0, wire.Malformed(h, "its flags do not suit its handler")
	}
	if h.Has(wire.Tracked) {
		return handler, handler.prefix + 8, nil
	}
	return handler, handler.prefix, nil
}

// HasEndpoints says whether two numbers from a peer name endpoints.
func (d *Dispatcher) HasEndpoints(a, b int) bool { return max(a, b) < d.nEndpoints }
