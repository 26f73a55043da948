package conformance

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"
	"go.uber.org/goleak"
)

var checkingLeaks atomic.Bool

// checkLeaks returns a check that no goroutine, descriptor or shared mapping has
// been added since. Of nested checks, only the outermost counts.
func checkLeaks(t *testing.T) func() {
	if checkingLeaks.Swap(true) {
		return func() {}
	}
	goroutines, before := goleak.IgnoreCurrent(), resources()
	return func() {
		t.Helper()
		if checkingLeaks.Store(false); t.Failed() || t.Skipped() {
			return
		}
		// A goroutine that has been told to end still needs a turn, for which Find
		// waits under a second.
		err := goleak.Find(goroutines)
		for began := time.Now(); err != nil && time.Since(began) < patience/4; {
			err = goleak.Find(goroutines)
		}
		must(t, err)
		for name, n := range resources() {
			require.LessOrEqual(t, n, before[name], "leaked: %s", name)
		}
	}
}

// resources counts the open descriptors and shared mappings by name. It finds
// none where there is no /proc.
func resources() map[string]int {
	found := map[string]int{}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, e := range entries {
		if target, err := os.Readlink("/proc/self/fd/" + e.Name()); err == nil {
			found[target]++
		}
	}
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		if _, name, ok := strings.Cut(line, "/memfd:"); ok {
			found["a mapping of "+name]++
		}
	}
	return found
}

// TestMain starts Go's network poller, whose descriptors are no leak.
func TestMain(m *testing.M) {
	if r, w, err := os.Pipe(); err == nil {
		r.Close()
		w.Close()
	}
	m.Run()
}
