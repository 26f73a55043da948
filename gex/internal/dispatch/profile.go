package dispatch

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
)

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
