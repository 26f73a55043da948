//go:build race

package race

import "sync/atomic"

// Enabled says whether the race detector is on.
const Enabled = true

// edge stands in for all mapped memory and sockets, as the syscall package's
// own variable does for read and write.
var edge atomic.Uint64

// Release is called before publishing through memory or a system call that the
// detector cannot see.
func Release() { edge.Add(1) }

// Acquire is called after observing what another goroutine published that way.
func Acquire() { edge.Load() }

// Scramble overwrites a released buffer, so that a kept slice shows at once.
func Scramble(b []byte) {
	if len(b) > 0 {
		b[0] = 0xDB
	}
	for n := 1; n < len(b); n *= 2 {
		copy(b[n:], b[:n])
	}
}
