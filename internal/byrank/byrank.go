// Package byrank is an array with a place for each rank, which grows with the job.
package byrank

import (
	"iter"
	"sync"
	"sync/atomic"
)

// Table maps ranks to pointers. The zero value is empty. Reading takes no lock,
// so it suits the path of a message.
type Table[T any] struct {
	// A place is written only under mu, and only in the current array.
	places atomic.Pointer[[]atomic.Pointer[T]]
	mu     sync.Mutex
}

// Get returns a rank's value, or nil if it has none.
func (t *Table[T]) Get(rank int) *T {
	if places := t.places.Load(); places != nil && uint(rank) < uint(len(*places)) {
		return (*places)[rank].Load()
	}
	return nil
}

// Set replaces a rank's value.
func (t *Table[T]) Set(rank int, v *T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.placeLocked(rank).Store(v)
}

// Renew returns a rank's value. If it has none, or current rejects it, one caller's create
// makes a new one. It always takes the lock.
func (t *Table[T]) Renew(rank int, current func(*T) bool, create func() *T) *T {
	t.mu.Lock()
	defer t.mu.Unlock()
	place := t.placeLocked(rank)
	if v := place.Load(); v == nil || !current(v) {
		place.Store(create())
	}
	return place.Load()
}

// All yields the ranks that have a value, in order. It includes every value
// that was set before the call.
func (t *Table[T]) All() iter.Seq2[int, *T] {
	return func(yield func(int, *T) bool) {
		t.mu.Lock() // waits for a create that is under way
		places := t.places.Load()
		t.mu.Unlock()
		for rank := 0; places != nil && rank < len(*places); rank++ {
			if v := t.Get(rank); v != nil && !yield(rank, v) {
				return
			}
		}
	}
}

func (t *Table[T]) placeLocked(rank int) *atomic.Pointer[T] {
	var places []atomic.Pointer[T]
	if old := t.places.Load(); old != nil {
		places = *old
	}
	if rank < len(places) {
		return &places[rank]
	}
	grown := make([]atomic.Pointer[T], max(rank+1, 2*len(places)))
	for i := range places {
		grown[i].Store(places[i].Load())
	}
	t.places.Store(&grown)
	return &grown[rank]
}
