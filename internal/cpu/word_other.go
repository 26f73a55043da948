//go:build !amd64 || race || purego

package cpu

import (
	"sync/atomic"
	"unsafe"
)

// Store sets the value.
func (w *Word) Store(v uint64) { w.Fence(v) }

// Store sets the value.
func (p *Pointer[T]) Store(v *T) { atomic.StorePointer(&p.p, unsafe.Pointer(v)) }
