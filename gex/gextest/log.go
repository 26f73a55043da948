package gextest

import (
	"io"
	"sync"
	"testing"
)

// testLog writes whole lines to a test's log, until it is closed: a test panics
// if it is logged to after its end, and a stuck rank may outlive it.
type testLog struct {
	mu sync.Mutex
	t  testing.TB
}

func (l *testLog) Write(lines []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.t == nil {
		return io.Discard.Write(lines)
	}
	return l.t.Output().Write(lines)
}

func (l *testLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.t = nil
}
