//go:build (amd64 || arm64) && !purego

package cpu

import "unsafe"

// Goroutine returns a non-zero value that no other living goroutine has.
func Goroutine() uint64

// Pause tells the processor that the caller is spinning.
func Pause()

// PrefetchForWrite starts to fetch the 512 bytes at p for later stores.
//
//go:noescape
func PrefetchForWrite(p unsafe.Pointer)
