//go:build !linux

package cpu

// Move does nothing here, and says so.
func Move() bool { return false }
