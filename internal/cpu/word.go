package cpu

import (
	"sync/atomic"
	"unsafe"
)

// Word is a number that one goroutine at a time writes, and any may read. A
// reader that sees a value also sees what the writer stored before it. Unlike
// with sync/atomic, the writer's later loads may pass its store, which on amd64
// makes that an ordinary instruction.
type Word struct{ v uint64 }

// WordAt returns the word at p, which is aligned.
func WordAt(p unsafe.Pointer) *Word { return (*Word)(p) }

// Load returns the value.
func (w *Word) Load() uint64 { return atomic.LoadUint64(&w.v) }

// Add adds n to the value.
func (w *Word) Add(n uint64) { w.Store(w.Load() + n) }

// CompareAndSwap is that of sync/atomic. It passes the word to another writer.
func (w *Word) CompareAndSwap(from, to uint64) bool {
	return atomic.CompareAndSwapUint64(&w.v, from, to)
}

// Fence is Store that no later load passes.
func (w *Word) Fence(v uint64) { atomic.StoreUint64(&w.v, v) }

// Pointer is a Word that holds a *T.
type Pointer[T any] struct{ p unsafe.Pointer }

// Load returns the value.
func (p *Pointer[T]) Load() *T { return (*T)(atomic.LoadPointer(&p.p)) }
