// Package notify wakes the goroutines that are parked on a condition. Unlike a
// sync.Cond it works in a select, and waking nobody costs one load.
package notify

import (
	"sync"

	"go.uber.org/atomic"
)

// List holds the waiters of one condition. The zero value is empty.
//
// A waiter is added and then checks the condition; a waker changes the
// condition and then calls Wake. One of them sees the other.
type List struct {
	occupied atomic.Bool
	mu       sync.Mutex
	waiters  []*Waiter
}

// Waiter is one goroutine's place in one list at a time.
type Waiter struct {
	// C receives once for an Add that Wake ended.
	C      chan struct{}
	listed *atomic.Int64
	index  int // in the list, or -1
}

// NewWaiter returns a waiter that is counted in listed while it is in a list.
func NewWaiter(listed *atomic.Int64) *Waiter {
	return &Waiter{C: make(chan struct{}, 1), listed: listed}
}

// Add puts w in the list until the next Wake.
func (l *List) Add(w *Waiter) {
	l.mu.Lock()
	w.index = len(l.waiters)
	l.waiters = append(l.waiters, w)
	w.listed.Inc()
	l.occupied.Store(true)
	l.mu.Unlock()
}

// Remove undoes an Add whose wake-up was not received.
func (l *List) Remove(w *Waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.index < 0 {
		<-w.C
		return
	}
	last := len(l.waiters) - 1
	l.waiters[w.index] = l.waiters[last]
	l.waiters[w.index].index = w.index
	l.waiters = l.waiters[:last]
	w.listed.Dec()
}

// Wake wakes and removes every waiter.
func (l *List) Wake() {
	if l.occupied.Load() {
		l.wake()
	}
}

func (l *List) wake() {
	l.mu.Lock()
	for _, w := range l.waiters {
		w.index = -1
		w.listed.Dec()
		w.C <- struct{}{}
	}
	l.waiters = l.waiters[:0]
	l.occupied.Store(false)
	l.mu.Unlock()
}
