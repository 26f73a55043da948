// Package conformance checks the runtime's promises through its public API, on
// every transport. Its tests do not run in parallel, since each checks the whole
// process for leaks. GEX_TEST_FULL=1 runs the heavy ones at their full size.
package conformance

import (
	"context"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

// A body is one rank. It registers handlers and joins; the harness closes.
type body = func(t *testing.T, ctx context.Context, rt *gex.Runtime)

// everywhere runs a job of n ranks on each transport.
func everywhere(t *testing.T, n int, rank body, options ...gextest.Option) {
	t.Helper()
	eachTransport(t, func(t *testing.T) { run(t, n, rank, options...) })
}

// eachTransport is for ranks that share variables: f makes them, and calls run.
func eachTransport(t *testing.T, f func(t *testing.T)) {
	t.Helper()
	gextest.EachTransport(t, func(t *testing.T, _ gextest.Option) { f(t) })
}

// transportOf returns the transport of a subtest of eachTransport, or "".
func transportOf(t *testing.T) string {
	for name := t.Name(); name != "."; name = path.Dir(name) {
		if base := path.Base(name); base == "shm" || base == "unix" || base == "tcp" {
			return base
		}
	}
	return ""
}

// run runs a job on the subtest's transport, and checks that it leaks nothing.
func run(t *testing.T, n int, rank body, options ...gextest.Option) {
	t.Helper()
	defer checkLeaks(t)()
	options = append([]gextest.Option{gextest.Transport(transportOf(t)), gextest.Timeout(scale(patience, 10*time.Minute))}, options...)
	gextest.Run(t, n, func(ctx context.Context, rt *gex.Runtime) error {
		rank(t, ctx, rt)
		return nil
	}, options...)
}

// patience is how long a job may take before it counts as hung.
const patience = 30 * time.Second

// scale chooses between the quick size of a test and its full size.
func scale[T any](quick, full T) T {
	if os.Getenv("GEX_TEST_FULL") == "1" {
		return full
	}
	return quick
}

func limits(l gex.Limits) gextest.Option { return gextest.Config(gex.Config{Limits: l}) }

// tiny are the smallest legal buffers.
var tiny = gex.Limits{Window: 1 << 10, BufferSize: 1 << 10, BufferBudget: 1 << 10, RingSize: 4 << 10, FragmentSize: 512}

// checkLeaks returns a check that no goroutine, descriptor or shared mapping has
// been added since.
func checkLeaks(t *testing.T) func() {
	goroutines, before := goleak.IgnoreCurrent(), resources()
	return func() {
		t.Helper()
		if t.Failed() || t.Skipped() {
			return
		}
		goleak.VerifyNone(t, goroutines)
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
