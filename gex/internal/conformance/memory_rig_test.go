package conformance

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/gex/internal/fault"
)

// A rig is a job whose ranks are all driven by one goroutine.
type rig struct {
	*testing.T
	ctx   context.Context
	ranks []*rigRank
	a, b  *rigRank // the first two; by custom b owns the memory
}

type rigRank struct {
	*gex.Runtime
	note      *gex.Handler[int]
	onNote    atomic.Pointer[func(context.Context, gex.Message[int]) error]
	allowance atomic.Int64         // the bytes that it may still write to its links
	failing   atomic.String        // the step of sharing memory that fails on it
	slowSteps atomic.Pointer[gate] // at which its steps of sharing memory wait
	heldSteps atomic.Int64         // that have come to that gate
}

var errStepFailed = errors.New("the step was made to fail")

type rigConfig struct {
	gex.Config
	ranks   int              // 2 if 0
	gated   bool             // allowances count
	prepare func([]*rigRank) // runs before Join
	options []gextest.Option
}

// stallable is a gated rig, in which a transfer of severalFragments can be stalled midway.
func stallable(cfg gex.Config, options ...gextest.Option) rigConfig {
	cfg.Limits.FragmentSize = scale(severalFragments/4, 0)
	return rigConfig{Config: cfg, gated: true, options: options}
}

var severalFragments = scale(128<<10, 64<<20)

func runRig(t *testing.T, cfg rigConfig, test func(r *rig)) {
	t.Helper()
	ranks := make([]*rigRank, max(cfg.ranks, 2))
	for i := range ranks {
		ranks[i] = new(rigRank)
		ranks[i].resume()
	}
	if cfg.prepare != nil {
		cfg.prepare(ranks)
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	joined, over := make(chan struct{}, len(ranks)), make(chan struct{})
	run(t, len(ranks), func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		me := ranks[rt.Rank()]
		me.Runtime = rt
		me.note = gex.Handle(rt, "note", func(ctx context.Context, m gex.Message[int]) error { return (*me.onNote.Load())(ctx, m) })
		require.NoError(t, rt.Join(fault.With(ctx, me.hooks(ctx, cfg.gated))))
		if rt.Rank() != 0 {
			joined <- struct{}{}
			<-over
			return
		}
		defer close(over)
		for range len(ranks) - 1 {
			<-joined
		}
		test(&rig{t, ctx, ranks, ranks[0], ranks[1]})
	}, append(cfg.options, gextest.Config(cfg.Config))...)
}

func eachRig(t *testing.T, cfg rigConfig, test func(r *rig)) {
	eachTransport(t, func(t *testing.T) { runRig(t, cfg, test) })
}

func (k *rigRank) hooks(ctx context.Context, gated bool) (h fault.Hooks) {
	h.Step = func(step string) error {
		if step == k.failing.Load() {
			return errStepFailed
		}
		if g := k.slowSteps.Load(); g != nil {
			k.heldSteps.Inc()
			return g.wait(ctx)
		}
		return nil
	}
	if gated {
		h.Write = func(n int) int {
			if n > 1 { // the runtime also asks about single bytes that it does not write
				n = int(max(0, min(int64(n), k.allowance.Load())))
				k.allowance.Sub(int64(n))
			} else if k.allowance.Load() <= 0 {
				n = 0
			}
			return n
		}
	}
	return h
}

func (k *rigRank) resume() { k.allowance.Store(math.MaxInt64) }

// stallAfter lets k write n more bytes. The context ends when it has.
func (r *rig) stallAfter(k *rigRank, n int) context.Context {
	k.allowance.Store(int64(n))
	ctx, cancel := context.WithCancel(r.ctx)
	go func() {
		defer cancel()
		for k.allowance.Load() > 0 && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
	}()
	return ctx
}

func (k *rigRank) handle(f func(context.Context, gex.Message[int]) error) { k.onNote.Store(&f) }
func (k *rigRank) memory() gex.MemoryStats                                { return k.Stats().Memory }

// together runs f on every rank at once, and returns their errors.
func (r *rig) together(f func(*rigRank) error) []error {
	errs := make([]error, len(r.ranks))
	inParallel(len(errs), func(i int) { errs[i] = f(r.ranks[i]) })
	return errs
}

func (r *rig) quiesce() error {
	return errors.Join(r.together(func(k *rigRank) error { return k.Quiesce(r.ctx) })...)
}

func (r *rig) until(what string, done func() bool) {
	r.Helper()
	await(r.T, r.ctx, what, done)
}

// alloc returns a segment of b's, which a has mapped if the transport allows.
func (r *rig) alloc(size int, options ...gex.SegmentOption) *gex.Segment {
	r.Helper()
	s, err := r.b.Alloc(size, options...)
	require.NoError(r, err)
	if err := r.a.Map(r.ctx, s.Ref()); transportOf(r.T) == "shm" {
		require.NoError(r, err)
	} else {
		require.ErrorIs(r, err, gex.ErrNotMapped)
	}
	return s
}

func (r *rig) expose(size int, options ...gex.SegmentOption) *gex.Segment {
	r.Helper()
	s, err := r.b.Expose(make([]byte, size), options...)
	require.NoError(r, err)
	return s
}

// bothKinds runs f with each way to make a segment.
func (r *rig) bothKinds(f func(newSegment func(int, ...gex.SegmentOption) *gex.Segment)) {
	f(r.alloc)
	f(r.expose)
}

// same is require.Equal without its cost and its output.
func (r *rig) same(want, got []byte, what string) {
	r.Helper()
	if !bytes.Equal(want, got) {
		at := 0
		for at < min(len(want), len(got)) && want[at] == got[at] {
			at++
		}
		r.Fatalf("%s: %d bytes for %d, the first wrong one at %d", what, len(got), len(want), at)
	}
}

// noise returns bytes that repeat only at a prime distance, and are never 0 or 0xFF.
func noise(seed, n int) []byte {
	b, rng := make([]byte, n), rand.New(rand.NewPCG(uint64(seed), 1))
	const period = 4093
	for i := range min(n, period) {
		b[i] = byte(1 + rng.IntN(254))
	}
	for done := period; done < n; done *= 2 {
		copy(b[done:], b[:done])
	}
	return b
}

func scribble(b []byte) { copy(b, bytes.Repeat([]byte{0xFF}, len(b))) }

// eachStrategy runs f on each transport with each value of Config.Long.
func eachStrategy(t *testing.T, f func(t *testing.T, strategy string)) {
	eachTransport(t, func(t *testing.T) {
		for _, strategy := range []string{"auto", "ordered", "put", "get"} {
			t.Run(strategy, func(t *testing.T) { f(t, strategy) })
		}
	})
}
