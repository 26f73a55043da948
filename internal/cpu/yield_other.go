//go:build !linux

package cpu

import "runtime"

// Yield offers this thread's core to other work.
func Yield() { runtime.Gosched() }
