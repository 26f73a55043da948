//go:build !race && !purego

package cpu

// Store sets the value. Neither amd64 nor the compiler reorders stores.
func (w *Word) Store(v uint64) { w.v = v }
