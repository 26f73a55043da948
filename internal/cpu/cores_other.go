//go:build !linux

package cpu

// Cores returns nil: only Linux says which CPUs a process may run on.
func Cores() []int { return nil }

// GroupSiblings does nothing.
func GroupSiblings([]int) {}

// On calls start.
func On(_ []int, start func() error) error { return start() }
