package engine

import (
	"errors"
	"fmt"
	"sync"
)

// unreported keeps the errors that no caller waited for, until the next Quiesce.
type unreported struct {
	errorsMu sync.Mutex
	kept     []error
	unkept   int
}

// maxKept bounds the errors that one Quiesce returns, and that are each logged.
const maxKept = 16

// Report logs an error that no caller waits for, and keeps it for Unreported.
func (e *Engine) Report(err error) {
	e.errorsMu.Lock()
	if len(e.kept) < maxKept {
		e.kept = append(e.kept, err)
	} else {
		e.unkept++
	}
	more := e.unkept
	e.errorsMu.Unlock()
	if more == 0 {
		e.Log.Error("gex: the next Quiesce or Close will fail", "error", err)
	} else if more&(more-1) == 0 {
		e.Log.Error("gex: errors go on", "count", maxKept+more, "latest", err)
	}
}

// Unreported returns, and forgets, what Report has kept.
func (e *Engine) Unreported() error {
	e.errorsMu.Lock()
	defer e.errorsMu.Unlock()
	all := e.kept
	if e.unkept > 0 {
		all = append(all, fmt.Errorf("and %d more errors", e.unkept))
	}
	e.kept, e.unkept = nil, 0
	return errors.Join(all...)
}
