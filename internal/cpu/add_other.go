//go:build !amd64 || purego

package cpu

// AddFloats leaves all the adding to its caller.
func AddFloats(_, _, _ []byte, _ int) int { return 0 }
