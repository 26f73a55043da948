package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

func TestFlushBeforeAbortLosesNothing(t *testing.T) {
	const n = 20_000
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var seen sequence
		take := gex.Handle(rt, "take", seen.take)
		join(t, ctx, rt)
		must(t, rt.Barrier(ctx))
		if rt.Rank() == 1 {
			wantDown(t, <-rt.PeerDown(ctx), 0, gex.ErrAborted)
			await(t, ctx, "every message", func() bool { return seen.total.Load() == n })
			rt.Abort(nil)
			return
		}
		must(t, rt.Endpoint("").Do(ctx, func() { // most of them spill, and so are still here
			for i := range n {
				must(t, take.Send(ctx, 1, parcel{i, 8}, fill(i, 8)))
			}
		}))
		must(t, rt.Flush(ctx))
		rt.Abort(errors.New("done"))
	}, gextest.Config(gex.Config{Logger: new(logBook).logger(), Limits: gex.Limits{Window: 256 << 10}}))
}

func TestWhatWasFlushedOutlivesAnAbort(t *testing.T) {
	const n = 500
	for _, stalled := range []string{"handler", "reader"} {
		t.Run(stalled, func(t *testing.T) {
			eachTransport(t, func(t *testing.T) {
				s := newStall()
				run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
					var seen sequence
					take := gex.Handle(rt, "take", seen.takeAfter(s.resumed))
					if rt.Rank() == 1 {
						if stalled == "reader" {
							s.after(2 << 10)
						}
						join(t, s.on(ctx), rt)
						must(t, rt.Barrier(ctx))
						await(t, ctx, "every message", func() bool { return seen.total.Load() == n })
						rt.Abort(nil)
						return
					}
					defer s.resumed.open()
					join(t, ctx, rt)
					must(t, rt.Barrier(ctx))
					for i := range n {
						must(t, take.Send(ctx, 1, parcel{i, 8}, fill(i, 8)))
					}
					must(t, rt.Flush(ctx))
					rt.Abort(errors.New("done"))
				}, gextest.Config(gex.Config{Logger: new(logBook).logger()}))
			})
		})
	}
}

func TestTheMostHandlersWithTheLongestNamesJoin(t *testing.T) {
	type wide struct{ TheFirstOfSeveralFields, TheSecondOfSeveralFields, TheThirdOfSeveralFields int64 }
	const handlers, endpoints = 1 << 16, 1 << 8
	name := func(i int) string { return fmt.Sprintf("%s%05d", strings.Repeat("<", 250), i) }
	run(t, scale(1, 3), func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var last *gex.Method[wide, wide]
		for i := range endpoints - 1 {
			on := gex.On(rt.Endpoint(name(i)))
			for k := i; k < handlers; k += endpoints - 1 {
				last = gex.HandleCall(rt, name(k), echo[wide], on)
			}
		}
		join(t, ctx, rt)
		got, _, err := last.Call(ctx, (rt.Rank()+1)%rt.Size(), wide{1, 2, 3}, nil)
		must(t, err)
		require.Equal(t, wide{1, 2, 3}, got)
	})
}

func TestShrinkAndFreeKeepNoTeam(t *testing.T) {
	const rounds = 500
	var before, after uint64
	run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		team := rt.World()
		heapAfterRounds := func(heap *uint64) {
			for range rounds {
				next, err := rt.World().Shrink(ctx)
				must(t, errors.Join(err, rt.Quiesce(ctx)))
				if team != rt.World() {
					must(t, team.Free())
				}
				team = next
			}
			must(t, rt.Barrier(ctx))
			if rt.Rank() == 0 {
				*heap = liveHeap().HeapAlloc
			}
			must(t, rt.Barrier(ctx))
		}
		heapAfterRounds(&before)
		heapAfterRounds(&after)
	})
	t.Logf("%d bytes for each round and rank", (int64(after)-int64(before))/rounds/2)
	require.Less(t, after, before+2*rounds*512, "a round keeps more than 512 bytes")
}

func TestAPayloadHasNoSpareCapacity(t *testing.T) {
	sizes := []int{0, 1, 13, 900, 70_001, 300_003}
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var handled atomic.Int64
		check := func(ctx context.Context, m gex.Message[int32]) error {
			assert.Equal(t, len(m.Payload), cap(m.Payload))
			handled.Inc()
			return nil
		}
		reply := func(ctx context.Context, m gex.Message[int32]) (none, []byte, error) {
			return none{}, nil, check(ctx, m)
		}
		handlers := []*gex.Handler[int32]{gex.Handle(rt, "plain", check), gex.Handle(rt, "concurrent", check, gex.Concurrent())}
		methods := []*gex.Method[int32, none]{gex.HandleCall(rt, "plain call", reply), gex.HandleCall(rt, "concurrent call", reply, gex.Concurrent())}
		join(t, ctx, rt)
		_, refs, err := rt.World().Alloc(ctx, 8<<20)
		must(t, err)
		offset := rt.Rank() * 4 << 20
		sendAll := func(size int) {
			for to := range 2 {
				for _, h := range handlers {
					must(t, errors.Join(h.Send(ctx, to, 0, fill(0, size)), h.SendLong(ctx, refs[to].Slice(offset, size), 0, fill(0, size))))
					offset += size
				}
			}
		}
		for _, size := range sizes {
			sendAll(size)
			must(t, rt.Endpoint("").Do(ctx, func() { sendAll(size) })) // its own go through the inbox
			for i := range 4 {
				_, _, err := methods[i/2].Call(ctx, i%2, 0, fill(0, size))
				must(t, err)
			}
		}
		must(t, rt.Quiesce(ctx))
		require.EqualValues(t, 20*len(sizes), handled.Load())
	})
}

// The overflow keeps passing half its cap, where only running drains it. A pause each
// time would outlast the job's time.
func TestCyclicFanOutOnTheSmallestOverflow(t *testing.T) {
	const seeds, depth = 400, 9
	var accepted, handled atomic.Int64
	run(t, 1, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var spread *gex.Handler[int]
		spread = gex.Handle(rt, "spread", func(ctx context.Context, m gex.Message[int]) error {
			handled.Inc()
			for i := 0; i < 2 && m.Header > 0; i++ {
				if err := spread.Send(ctx, 0, m.Header-1, m.Payload); err != nil {
					assert.ErrorIs(t, err, gex.ErrOverflow)
				} else {
					accepted.Inc()
				}
			}
			return nil
		})
		join(t, ctx, rt)
		for range seeds {
			must(t, spread.Send(ctx, 0, depth, fill(0, 8)))
		}
	}, limits(gex.Limits{Window: 1 << 10, MaxOverflow: 1 << 10}))
	require.Equal(t, seeds+accepted.Load(), handled.Load())
}
