//go:build (amd64 || arm64) && !purego

package cpu

import "unsafe"

// Goroutine returns a non-zero value that no other living goroutine has.
func Goroutine() uintptr

// Pause tells the processor that the caller is spinning.
func Pause()

// PrefetchForWrite starts to fetch the cache line at p for a later store.
//
//go:noescape
func PrefetchForWrite(p unsafe.Pointer)
