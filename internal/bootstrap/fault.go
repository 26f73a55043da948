package bootstrap

import (
	"context"
	"errors"

	"github.com/activemsg/activemsg/internal/errs"
)

// kinds are the errors that keep their identity between ranks. The first stands
// for every other. Their order is part of the wire format.
var kinds = []error{
	errs.ErrAborted, errs.ErrConfig, errs.ErrMismatch, errs.ErrAuth, errs.ErrInvalid,
	errs.ErrTooLarge, errs.ErrCorrupt, errs.ErrDeparted, context.DeadlineExceeded,
}

const maxFaultText = 16 << 10

// A fault is an error that can travel.
type fault struct {
	Kind  uint // an index into kinds
	Text  string
	local []error // what this rank knows of the cause at first hand
}

func newFault(cause error, text string) *fault {
	f := &fault{Text: text[:min(len(text), maxFaultText)]}
	for i, kind := range kinds {
		if errors.Is(cause, kind) {
			f.Kind = uint(i)
			break
		}
	}
	return f
}

func (f *fault) Error() string { return f.Text }

func (f *fault) Unwrap() []error {
	kind := kinds[0]
	if f.Kind < uint(len(kinds)) {
		kind = kinds[f.Kind]
	}
	return append([]error{kind}, f.local...)
}

// seenWith returns a copy of f that also matches those of causes that are not nil.
func (f *fault) seenWith(causes ...error) *fault {
	seen := &fault{Kind: f.Kind, Text: f.Text}
	for _, cause := range causes {
		if cause != nil {
			seen.local = append(seen.local, cause)
		}
	}
	return seen
}
