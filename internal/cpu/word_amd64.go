//go:build !race && !purego

package cpu

import "unsafe"

// Store sets the value. Neither amd64 nor the compiler reorders stores.
func (w *Word) Store(v uint64) { w.v = v }

// Store sets the value.
func (p *Pointer[T]) Store(v *T) { p.p = unsafe.Pointer(v) }
