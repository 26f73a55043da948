//go:build !amd64 || race || purego

package cpu

// Store sets the value.
func (w *Word) Store(v uint64) { w.Fence(v) }
