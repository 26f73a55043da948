// Package conformance checks the runtime's promises through its public API, on
// every transport. Its tests do not run in parallel, since each checks the whole
// process for leaks. GEX_TEST_FULL=1 runs the heavy ones at their full size.
package conformance

import (
	"context"
	"os"
	"path"
	"runtime"
	"slices"
	"testing"
	"time"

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
// At their quick size the transports run at once, since most tests mostly wait.
func eachTransport(t *testing.T, f func(t *testing.T)) {
	t.Helper()
	if full {
		eachTransportInTurn(t, f)
		return
	}
	defer checkLeaks(t)()
	inParallel(len(transports), func(i int) { t.Run(transports[i], f) })
}

// eachTransportInTurn is for a test that needs the process to itself.
func eachTransportInTurn(t *testing.T, f func(t *testing.T)) {
	t.Helper()
	for _, name := range transports {
		t.Run(name, f)
	}
}

var transports = func() []string {
	if runtime.GOOS != "linux" {
		return []string{"unix", "tcp"}
	}
	return []string{"shm", "unix", "tcp"}
}()

func needSharedMemory(t *testing.T) {
	if !slices.Contains(transports, "shm") {
		t.Skip("shared memory needs Linux")
	}
}

func onSharedMemory(t *testing.T, f func(t *testing.T)) {
	needSharedMemory(t)
	t.Run("shm", f)
}

// transportOf returns the transport of a subtest of eachTransport, or "".
func transportOf(t *testing.T) string {
	for name := t.Name(); name != "."; name = path.Dir(name) {
		if base := path.Base(name); slices.Contains(transports, base) {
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
const patience = time.Minute

var full = os.Getenv("GEX_TEST_FULL") == "1"

// scale chooses between the quick size of a test and its full size.
func scale[T any](quick, whole T) T {
	if full {
		return whole
	}
	return quick
}

func limits(l gex.Limits) gextest.Option { return gextest.Config(gex.Config{Limits: l}) }

// tiny are the smallest legal buffers.
var tiny = gex.Limits{Window: 1 << 10, BufferSize: 1 << 10, BufferBudget: 1 << 10, RingSize: 4 << 10, FragmentSize: 512}
