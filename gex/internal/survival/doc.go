// Package survival holds only tests: whole jobs whose ranks are killed, paused
// and many.
package survival
