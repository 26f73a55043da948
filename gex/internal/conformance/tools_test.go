package conformance

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/gex/internal/fault"
)

type none = struct{}

// must is require.NoError, but cheap enough for a loop.
func must(t *testing.T, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func join(t *testing.T, ctx context.Context, rt *gex.Runtime) {
	t.Helper()
	must(t, rt.Join(ctx))
}

// ignore is a handler that does nothing.
func ignore[H any](context.Context, gex.Message[H]) error { return nil }

// echo is a handler that replies with its request.
func echo[H any](_ context.Context, m gex.Message[H]) (H, []byte, error) {
	return m.Header, m.Payload, nil
}

// inParallel runs f on n goroutines, and waits for them.
func inParallel(n int, f func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { f(i) })
	}
	all.Wait()
}

// await polls for a state that nothing announces.
func await(t *testing.T, ctx context.Context, what string, reached func() bool) {
	t.Helper()
	for !reached() {
		if ctx.Err() != nil {
			t.Fatalf("awaiting %q: %v", what, ctx.Err())
		}
		time.Sleep(time.Millisecond)
	}
}

// A gate holds goroutines until it opens. A plain handler that waits at one
// stalls its endpoint.
type gate struct {
	opened chan none
	open   func()
}

func newGate() *gate {
	opened := make(chan none)
	return &gate{opened, sync.OnceFunc(func() { close(opened) })}
}

func (g *gate) wait(ctx context.Context) error {
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting at a gate: %w", ctx.Err())
	}
}

// A stall stops a rank's reader, as if its process were paused, once it has
// read some bytes more.
type stall struct {
	left             atomic.Int64
	stalled, resumed *gate
}

func newStall() *stall {
	s := &stall{stalled: newGate(), resumed: newGate()}
	s.left.Store(math.MaxInt64)
	return s
}

func (s *stall) after(bytes int) { s.left.Store(int64(bytes)) }

// on returns the context with which the rank joins.
func (s *stall) on(ctx context.Context) context.Context {
	return fault.With(ctx, fault.Hooks{Tamper: func(_ int, b []byte) {
		if s.left.Sub(int64(len(b))) < 0 {
			s.stalled.open()
			_ = s.resumed.wait(ctx) // a test that has failed ends the stall too
		}
	}})
}

// A logBook keeps what ranks log.
type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logBook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// wantError checks that err matches every target.
func wantError(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		require.ErrorIs(t, err, target)
	}
}

// wantDown checks that err names a rank as down.
func wantDown(t *testing.T, err error, rank int, causes ...error) {
	t.Helper()
	var down *gex.PeerError
	require.ErrorAs(t, err, &down)
	require.Equal(t, rank, down.Rank, "%v", err)
	wantError(t, err, causes...)
}

// withoutHeartbeats keeps their traffic from hiding a lost wake-up.
var withoutHeartbeats = gextest.Config(gex.Config{Heartbeat: time.Hour})

// liveHeap measures the heap without its garbage. The second collection empties the pools.
// It waits for the cleanups that the first has queued: under the race detector a pool drops
// a quarter of what it is given, and what a dropped parker holds is garbage only after those.
func liveHeap() (stats runtime.MemStats) {
	runtime.GC()
	cleanups := []metrics.Sample{{Name: "/gc/cleanups/queued:cleanups"}, {Name: "/gc/cleanups/executed:cleanups"}}
	for metrics.Read(cleanups); cleanups[1].Value.Uint64() < cleanups[0].Value.Uint64(); metrics.Read(cleanups) {
		runtime.Gosched()
	}
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}
