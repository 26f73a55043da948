//go:build !(amd64 || arm64) || purego

package cpu

import (
	"runtime"
	"unsafe"
)

// Goroutine returns a non-zero value that no other living goroutine has.
func Goroutine() uintptr {
	var buf [40]byte
	var id uintptr
	for _, c := range buf[len("goroutine "):runtime.Stack(buf[:], false)] {
		if c == ' ' {
			break
		}
		id = id*10 + uintptr(c-'0')
	}
	return id
}

// Pause tells the processor that the caller is spinning.
func Pause() {}

// PrefetchForWrite starts to fetch the cache line at p for a later store.
func PrefetchForWrite(unsafe.Pointer) {}
