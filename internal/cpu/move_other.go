//go:build !linux

package cpu

// Move does nothing here, and says so.
func Move() bool { return false }

// Spread does nothing here.
func Spread(int, int) {}
