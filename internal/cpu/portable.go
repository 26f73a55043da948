//go:build !(amd64 || arm64) || purego

package cpu

import (
	"runtime"
)

// Goroutine returns a non-zero value that no other living goroutine has.
func Goroutine() uint64 {
	var buf [40]byte
	var id uint64
	for _, c := range buf[len("goroutine "):runtime.Stack(buf[:], false)] {
		if c == ' ' {
			break
		}
		id = id*10 + uint64(c-'0')
	}
	return id
}

// LockedToThread says whether the caller has called runtime.LockOSThread, and not undone it.
func LockedToThread() bool { return traceSaysLocked() }

// Pause tells the processor that the caller is spinning.
func Pause() {}

func prefetchForWrite(Lines) {}
