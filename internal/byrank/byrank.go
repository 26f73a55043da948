// Package byrank is an array with a place for each rank, which grows with the job.
package byrank

import (
	"iter"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Table maps ranks to pointers. The zero value is empty. Reading takes no lock,
// so it suits the path of a message.
type Table[T any] struct {
	// Readers find the array by first and length, which saves every message a dependent load.
	// The array only grows, and length is stored last and loaded first, so it is never too long.
	first  atomic.Pointer[atomic.Pointer[T]]
	length atomic.Uint64

	mu     sync.Mutex
	places []atomic.Pointer[T] // the current array, which alone is written, under mu
}

// Get returns a rank's value, or nil if it has none.
func (t *Table[T]) Get(rank int) *T {
	if uint64(rank) < t.length.Load() {
		return (*atomic.Pointer[T])(unsafe.Add(unsafe.Pointer(t.first.Load()), uintptr(rank)*unsafe.Sizeof(t.first))).Load()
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
		ranks := len(t.places)
		t.mu.Unlock()
		for rank := range ranks {
			if v := t.Get(rank); v != nil && !yield(rank, v) {
				return
			}
		}
	}
}

func (t *Table[T]) placeLocked(rank int) *atomic.Pointer[T] {
	if rank >= len(t.places) {
		grown := make([]atomic.Pointer[T], max(rank+1, 2*len(t.places)))
		for i := range t.places {
			grown[i].Store(t.places[i].Load())
		}
		t.places = grown
		t.first.Store(&grown[0])
		t.length.Store(uint64(len(grown)))
	}
	return &t.places[rank]
}
