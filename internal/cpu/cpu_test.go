package cpu

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGoroutineIsStableAndDistinct(t *testing.T) {
	mine, other := Goroutine(), make(chan uint64)
	go func() { other <- Goroutine() }()
	assert.NotEqual(t, mine, <-other)
	runtime.GC()
	assert.Equal(t, mine, Goroutine())
	assert.NotZero(t, mine)
}
