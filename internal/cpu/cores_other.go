//go:build !linux

package cpu

import "math"

// Cores returns every CPU: only Linux says which a process may run on.
func Cores() uint64 { return math.MaxUint64 }
