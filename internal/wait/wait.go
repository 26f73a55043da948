// Package wait describes what goroutines wait for, so that a hang can be explained.
package wait

import (
	"fmt"
	"sync"
	"time"
)

// Reason says what a goroutine waits for.
type Reason struct {
	What string // "credit", "a reply", "barrier"
	Rank int    // on which it waits, or -1
	// Detail, if set, says more. It may be called from any goroutine.
	Detail fmt.Stringer
}

func (r Reason) String() string {
	s := r.What
	if r.Detail != nil {
		s += " " + r.Detail.String()
	}
	if r.Rank >= 0 {
		s += fmt.Sprint(" from rank ", r.Rank)
	}
	return s
}

// Parked is a wait that has stopped spinning.
type Parked struct {
	Reason
	Since    time.Duration // on the rank's clock
	Deadline time.Time     // zero if it has none
}

// Set holds the waits that are parked. The zero value is empty.
type Set struct {
	mu    sync.Mutex
	waits map[*Parked]struct{}
}

// Add adds a wait, which does not change until it is removed.
func (s *Set) Add(w *Parked) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waits == nil {
		s.waits = map[*Parked]struct{}{}
	}
	s.waits[w] = struct{}{}
}

// Remove undoes Add.
func (s *Set) Remove(w *Parked) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waits, w)
}

// List returns copies of the waits.
func (s *Set) List() (list []Parked) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.waits {
		list = append(list, *w)
	}
	return list
}
