package gex

import (
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/plain"
)

// View returns the memory of s as a slice of another type, without copying:
// View[float64](payload) reads bytes as numbers, and View[byte](points) makes a
// payload of structs. Neither type may hold a pointer, and s must be aligned for
// To and hold a whole number of them.
func View[To, From any](s []From) ([]To, error) {
	view, err := plain.View[To](s)
	return view, errs.Failed("View", err)
}

// Bytes is View[byte] for a slice of numbers, which cannot fail.
func Bytes[T Number](s []T) []byte { return plain.SliceBytes(s) }
