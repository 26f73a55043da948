package dispatch

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
)

// Signature is how one rank describes a handler to another.
type Signature struct {
	Name, Layout, Endpoint string
	Serves                 bool
	Timed                  bool // it wants to know how long its callers will wait
	Cancellable            bool // and when they leave
}

// Signature describes h as it is now.
func (h *Handler) Signature() Signature {
	return Signature{h.Name, h.Layout, h.Endpoint.Name, h.Serves(), h.Replies && h.Concurrent || h.Cancellable, h.Cancellable}
}

func (s Signature) String() string {
	text := s.Layout
	if s.Cancellable {
		text += ", cancellable"
	} else if s.Timed {
		text += ", concurrent"
	}
	if s.Endpoint != "" {
		text += fmt.Sprintf(", on endpoint %q", s.Endpoint)
	}
	return text
}

// Append encodes s.
func (s Signature) Append(b []byte) []byte {
	var flags byte
	for bit, set := range []bool{s.Serves, s.Timed, s.Cancellable} {
		if set {
			flags |= 1 << bit
		}
	}
	return wire.AppendText(wire.AppendText(wire.AppendText(append(b, flags), s.Name), s.Layout), s.Endpoint)
}

// ParseSignature decodes what Append encoded, and ignores what follows it.
func ParseSignature(b []byte) (s Signature, ok bool) {
	if len(b) == 0 {
		return s, false
	}
	s.Serves, s.Timed, s.Cancellable, b = b[0]&1 != 0, b[0]&2 != 0, b[0]&4 != 0, b[1:]
	s.Name, b, _ = wire.CutText(b) // after a text that is cut short, the later ones fail too
	s.Layout, b, _ = wire.CutText(b)
	s.Endpoint, _, ok = wire.CutText(b)
	return s, ok && validName(s.Name) && len(s.Layout) <= 2*maxLayout && len(s.Endpoint) <= MaxName
}

// Mismatch is the error of ranks that describe a handler in two ways.
func Mismatch(a Signature, ranksA []int, b Signature, ranksB []int) error {
	remedy := "make them the same"
	if a.Layout == b.Layout && a.Endpoint != b.Endpoint {
		remedy += ", with the same gex.On"
	}
	return fmt.Errorf("%w: handler %q is %s on %s, but %s on %s: %s", errs.ErrMismatch, a.Name, a, errs.Ranks(ranksA), b, errs.Ranks(ranksB), remedy)
}

// NoHandler is the error of a message for a handler that its target lacks.
func NoHandler(name string, from, to int) error {
	if from < 0 {
		return fmt.Errorf("%w: the member does not serve %q to clients: register it there with gex.ForClients, or for gRPC set gexgrpc.Config.ForClients", errs.ErrNoHandler, name)
	}
	return fmt.Errorf("%w: rank %d does not serve %q, which rank %d sends to: register it there first; if handlers change after Join, call Quiesce after registering and before freeing", errs.ErrNoHandler, to, name, from)
}

// maxLayout keeps a signature well within a control record.
const maxLayout = 2 << 10

// clip shortens a layout, so that two that differ still do.
func clip(layout string) string {
	if len(layout) <= maxLayout {
		return layout
	}
	return fmt.Sprintf("%s... (digest %.16x)", strings.ToValidUTF8(layout[:maxLayout], ""), sha256.Sum256([]byte(layout)))
}
