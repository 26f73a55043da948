package dispatch

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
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

// profile is what a rank tells the others at Join.
type profile struct {
	Settings  string
	Endpoints []string
	Handlers  []signature
}

type signature struct {
	Name, Layout, Endpoint string
	Serves, Timed          bool
}

// Profile ends registration, and describes this rank. Ranks with the same
// handlers get the same bytes, in whatever order they registered them.
func (d *Dispatcher) Profile(settings string) ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.sealed = true; len(d.faults) > 0 {
		return nil, errors.Join(d.faults...)
	}
	p := profile{Settings: settings}
	for _, e := range d.Endpoints() {
		p.Endpoints = append(p.Endpoints, e.Name)
	}
	for _, h := range d.handlers {
		p.Handlers = append(p.Handlers, signature{h.Name, h.Layout, h.Endpoint.Name, h.Invoke != nil, h.Replies && h.Concurrent})
	}
	slices.Sort(p.Endpoints)
	slices.SortFunc(p.Handlers, func(a, b signature) int { return strings.Compare(a.Name, b.Name) })
	return json.Marshal(p)
}

// agreed is a handler as the whole job knows it.
type agreed struct {
	signature
	from     int // the profile that it was taken from
	servedBy []bool
}

// Bind numbers the job's handlers and endpoints by the order of their names.
// Every rank has the same profiles, so all succeed or all fail.
func (d *Dispatcher) Bind(profiles [][]byte, profileOf []int) error {
	handlers, endpoints, err := merge(profiles, profileOf)
	if err != nil {
		return err
	}
	if len(handlers) > maxHandlers || len(endpoints) > maxEndpoints {
		return fmt.Errorf("%w: the job has %d handlers and %d endpoints, and the limits are %d and %d",
			errs.ErrInvalid, len(handlers), len(endpoints), maxHandlers, maxEndpoints)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	names := slices.Sorted(maps.Keys(handlers))
	d.byID, d.profileOf, d.nEndpoints = make([]*Handler, len(names)), profileOf, len(endpoints)
	for _, e := range d.Endpoints() {
		e.ID, _ = slices.BinarySearch(endpoints, e.Name)
	}
	for _, h := range d.handlers {
		a := handlers[h.Name]
		if a == nil {
			return fmt.Errorf("%w: the job's directory lacks this rank's handler %q", errs.ErrCorrupt, h.Name)
		}
		h.ID, _ = slices.BinarySearch(names, h.Name)
		h.Target, _ = slices.BinarySearch(endpoints, a.Endpoint)
		h.Timed, h.servedBy, h.prefix = a.Timed, a.servedBy, wire.Pad(h.HeaderSize)
		if h.Timed {
			h.prefix += 8
		}
		if h.Invoke != nil {
			d.byID[h.ID] = h
		}
	}
	return nil
}

func merge(profiles [][]byte, profileOf []int) (handlers map[string]*agreed, endpoints []string, _ error) {
	differ := func(what, a, b string, i, j int) error {
		return fmt.Errorf("%w: %s is %s on %s, but %s on %s: make them the same",
			errs.ErrMismatch, what, a, ranksWith(profileOf, i), b, ranksWith(profileOf, j))
	}
	handlers = map[string]*agreed{}
	var settings string
	for i, encoded := range profiles {
		var p profile
		if err := json.Unmarshal(encoded, &p); err != nil {
			return nil, nil, fmt.Errorf("%w: the handlers of %s: %w", errs.ErrCorrupt, ranksWith(profileOf, i), err)
		}
		if i > 0 && p.Settings != settings {
			return nil, nil, differ("the configuration", settings, p.Settings, 0, i)
		}
		settings, endpoints = p.Settings, append(endpoints, p.Endpoints...)
		for _, s := range p.Handlers {
			a := handlers[s.Name]
			if a == nil {
				a = &agreed{s, i, make([]bool, len(profiles))}
				handlers[s.Name] = a
			}
			if a.Layout != s.Layout || a.Serves && s.Serves && a.signature != s {
				return nil, nil, differ(fmt.Sprintf("handler %q", s.Name), a.String(), s.String(), a.from, i)
			}
			if a.servedBy[i] = s.Serves; s.Serves && !a.Serves {
				a.signature, a.from = s, i
			}
		}
	}
	slices.Sort(endpoints)
	return handlers, slices.Compact(endpoints), nil
}

func (s signature) String() string {
	text := s.Layout
	if s.Timed {
		text += ", concurrent"
	}
	if s.Endpoint != "" {
		text += fmt.Sprintf(", on endpoint %q", s.Endpoint)
	}
	return text
}

func ranksWith(profileOf []int, profile int) string {
	var ranks []int
	for rank, p := range profileOf {
		if p == profile {
			ranks = append(ranks, rank)
		}
	}
	return errs.Ranks(ranks)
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
