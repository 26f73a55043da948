// Package cpu has the few things a spinning runtime needs that Go's standard
// library does not export. Each has a portable fallback.
package cpu

import "time"

// Clock measures monotonic time from its creation.
type Clock struct{ start time.Time }

// NewClock returns a clock that reads zero now.
func NewClock() Clock { return Clock{time.Now()} }

// Now returns the time since the clock was made.
func (c Clock) Now() time.Duration { return time.Since(c.start) }
