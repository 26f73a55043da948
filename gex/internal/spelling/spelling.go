// Package spelling finds the name that a mistyped one stands for.
package spelling

import "slices"

// Correct returns the known name that is one slip away from name: a byte added,
// dropped or changed, or two neighbours swapped. A known name needs no correction.
func Correct(name string, known []string) (meant string, ok bool) {
	if slices.Contains(known, name) {
		return "", false
	}
	for _, k := range known {
		if oneSlip(name, k) {
			return k, true
		}
	}
	return "", false
}

func oneSlip(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	return swapped || max(len(a), len(b)) == 1
}
