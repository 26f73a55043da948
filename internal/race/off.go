//go:build !race

package race

// Enabled says whether the race detector is on.
const Enabled = false

// Release does nothing without the detector.
func Release() {}

// Acquire does nothing without the detector.
func Acquire() {}

// Scramble does nothing without the detector.
func Scramble([]byte) {}
