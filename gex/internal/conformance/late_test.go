package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

// unlogged keeps the errors that a test provokes out of its output.
func unlogged() gextest.Option { return gextest.Config(gex.Config{Logger: new(logBook).logger()}) }

func TestHandlersAndEndpointsComeAndGoAfterJoin(t *testing.T) {
	everywhere(t, 4, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		next := (rt.Rank() + 1) % rt.Size()
		for round := range 6 { // the names return, with other endpoints
			endpoint := rt.Endpoint(fmt.Sprint("library ", round%3))
			var seen sequence
			var relayed atomic.Int64
			take := gex.Handle(rt, "take", seen.take, gex.On(endpoint))
			last := gex.Handle(rt, "last", func(context.Context, gex.Message[none]) error { relayed.Inc(); return nil }, gex.On(endpoint))
			relay := gex.Handle(rt, "relay", func(ctx context.Context, _ gex.Message[none]) error {
				return last.Send(ctx, next, none{}, nil) // it cannot wait to ask
			})
			which := gex.HandleValueCall(rt, "which", gex.JSON[none](), gex.JSON[int](), func(ctx context.Context, _ int, _ none) (int, error) {
				if _, timed := ctx.Deadline(); !timed {
					return 0, errors.New("the caller's deadline is missing")
				}
				return round, nil
			}, gex.Concurrent())
			must(t, rt.Barrier(ctx))

			timed, cancel := context.WithTimeout(ctx, patience)
			for to := range rt.Size() {
				must(t, take.TrySend(to, parcel{0, 9}, fill(0, 9)))
				must(t, take.Send(ctx, to, parcel{1, 100 << 10}, fill(1, 100<<10)))
				must(t, relay.Send(ctx, to, none{}, nil))
				got, err := which.Call(timed, to, none{})
				must(t, err)
				require.Equal(t, round, got)
			}
			cancel()
			must(t, rt.Quiesce(ctx))
			require.Equal(t, []int64{8, 4}, []int64{seen.total.Load(), relayed.Load()})
			must(t, errors.Join(take.Free(), last.Free(), relay.Free(), which.Free(), endpoint.Free()))
			if round%2 == 0 {
				must(t, rt.Quiesce(ctx))
			}
		}
		stats := rt.Stats()
		require.Empty(t, stats.Handlers)
		require.Len(t, stats.Endpoints, 1)
	})
}

func TestALateHandlerThatItsTargetLacksIsNotSent(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		var tell *gex.Handler[int]
		var ask *gex.Method[int, int]
		if rt.Rank() == 0 {
			tell, ask = gex.Handle[int](rt, "tell", nil), gex.HandleCall[int, int](rt, "ask", nil)
		}
		expect := func(causes ...error) {
			t.Helper()
			must(t, rt.Quiesce(ctx))
			if rt.Rank() == 0 {
				var done gex.Event
				_ = tell.SendAsync(ctx, 1, 0, nil, done.Remote()) // the event says the same
				_, _, asked := ask.Call(ctx, 1, 0, nil)
				for _, err := range []error{tell.Send(ctx, 1, 0, nil), tell.Multicast(ctx, []int{1}, 0, fill(0, 100<<10)), done.Wait(ctx), asked} {
					require.Equal(t, len(causes) > 0, errors.Is(err, gex.ErrNotSent), "%v", err)
					require.Equal(t, len(causes) > 0, err != nil)
					wantError(t, err, causes...)
				}
			}
			must(t, rt.Quiesce(ctx))
		}
		expect(gex.ErrNoHandler)
		if rt.Rank() == 1 {
			on := gex.On(rt.Endpoint("unknown to the sender"))
			tell, ask = gex.Handle(rt, "tell", ignore[int], on), gex.HandleCall(rt, "ask", echo[int], on)
		}
		expect()
		if rt.Rank() == 1 {
			must(t, errors.Join(tell.Free(), ask.Free()))
		}
		expect(gex.ErrNoHandler)
		if rt.Rank() == 1 {
			gex.Handle(rt, "tell", ignore[float32])
			gex.Handle(rt, "ask", ignore[int])
		}
		expect(gex.ErrMismatch)
	})
}

// A sender that cannot wait to ask sends on trust. It gets its credit back, too.
// A barrier can overtake the news that a handler has changed.
func TestAMismatchThatWasMendedIsNotReported(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		for round := range 100 {
			name := fmt.Sprint("tell ", round)
			if rt.Rank() == 0 {
				tell := gex.Handle[int](rt, name, nil)
				must(t, rt.Barrier(ctx))
				wantError(t, tell.Send(ctx, 1, 0, nil), gex.ErrMismatch)
				must(t, errors.Join(rt.Barrier(ctx), rt.Barrier(ctx), tell.Send(ctx, 1, 0, nil)))
				continue
			}
			wrong := gex.Handle(rt, name, ignore[float64])
			must(t, errors.Join(rt.Barrier(ctx), rt.Barrier(ctx), wrong.Free()))
			gex.Handle(rt, name, ignore[int])
			must(t, rt.Barrier(ctx))
		}
	})
}

func TestTheTargetRefusesWhatWasSentOnTrust(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		if rt.Rank() == 1 {
			gex.Handle(rt, "differs", func(context.Context, gex.Message[float32]) error { return errors.New("it ran") })
			must(t, errors.Join(rt.Barrier(ctx), rt.Quiesce(ctx)))
			require.Len(t, rt.Stats().Endpoints, 1)
			return
		}
		lacking, differs := gex.Handle[int](rt, "lacking", nil, gex.On(rt.Endpoint("own"))), gex.Handle[int](rt, "differs", nil)
		must(t, rt.Barrier(ctx))
		var mismatched gex.Event
		refusals := make([]gex.Event, 50)
		must(t, rt.Endpoint("").Do(ctx, func() {
			must(t, differs.SendAsync(ctx, 1, 0, nil, mismatched.Remote()))
			for i := range refusals {
				must(t, lacking.SendAsync(ctx, 1, i, fill(0, i*i), refusals[i].Remote()))
			}
			must(t, lacking.Send(ctx, 1, 0, nil))
		}))
		wantError(t, mismatched.Wait(ctx), gex.ErrMismatch, gex.ErrNotSent)
		for i := range refusals {
			wantError(t, refusals[i].Wait(ctx), gex.ErrNoHandler, gex.ErrNotSent)
		}
		wantError(t, rt.Quiesce(ctx), gex.ErrNoHandler, gex.ErrNotSent)
	}, gextest.Config(gex.Config{Logger: new(logBook).logger(), Limits: tiny}))
}

func TestAHandlerFromBeforeJoinIsFreedOrServedLater(t *testing.T) {
	everywhere(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		goes := gex.Handle(rt, "goes", ignore[int])
		var comes *gex.Handler[int]
		if rt.Rank() != 2 {
			comes = gex.Handle[int](rt, "comes", nil)
		}
		join(t, ctx, rt)
		if rt.Rank() != 2 {
			wantError(t, comes.TrySend(2, 0, nil), gex.ErrNoHandler, gex.ErrNotSent)
		}
		must(t, rt.Barrier(ctx))
		var came atomic.Int64
		if rt.Rank() == 2 {
			must(t, goes.Free())
			gex.Handle(rt, "comes", func(context.Context, gex.Message[int]) error { came.Inc(); return nil })
		}
		must(t, rt.Quiesce(ctx))
		if rt.Rank() != 2 {
			must(t, comes.TrySend(2, 0, nil))
			wantError(t, goes.Send(ctx, 2, 0, nil), gex.ErrNoHandler, gex.ErrNotSent)
		}
		must(t, rt.Quiesce(ctx))
		require.Equal(t, rt.Rank() == 2, came.Load() == 2)
	})
}

func TestHandlersOfValuesAreFreed(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		text := gex.JSON[string]()
		notes := gex.HandleValue(rt, "notes", text, func(context.Context, int, string) error { return nil })
		talks := gex.HandleValueStream(rt, "talks", text, text, func(context.Context, int, *gex.ValueStream[string, string]) error { return nil })
		join(t, ctx, rt)
		if rt.Rank() == 1 {
			must(t, notes.Free())
			must(t, talks.Free())
		}
		must(t, rt.Quiesce(ctx))
		if rt.Rank() == 0 {
			wantError(t, notes.Send(ctx, 1, "late"), gex.ErrNoHandler, gex.ErrNotSent)
			_, err := talks.Open(ctx, 1)
			wantError(t, err, gex.ErrNoHandler, gex.ErrNotSent)
		}
	})
}

// Messages that wait behind a handler keep their meaning while both ends reuse its name.
func TestFreeRefusesWhatHasNotBegun(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		freed := newGate()
		run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			running, resume := newGate(), newGate()
			slow := gex.Handle(rt, "slow", func(ctx context.Context, _ gex.Message[int]) error {
				running.open()
				return resume.wait(ctx)
			})
			join(t, ctx, rt)
			if rt.Rank() == 1 {
				must(t, running.wait(ctx))
				await(t, ctx, "both messages", func() bool { return rt.Stats().Peers[0].Received.Messages == 2 })
				must(t, slow.Free())
				gex.Handle(rt, "slow", ignore[[4]int])
				freed.open()
				await(t, ctx, "the third", func() bool { return rt.Stats().Peers[0].Received.Messages == 3 })
				resume.open()
				return
			}
			var first, second, third gex.Event
			must(t, errors.Join(slow.SendAsync(ctx, 1, 1, nil, first.Remote()), slow.SendAsync(ctx, 1, 2, nil, second.Remote()), slow.Free()))
			must(t, freed.wait(ctx))
			must(t, gex.Handle[[4]int](rt, "slow", nil).SendAsync(ctx, 1, [4]int{}, nil, third.Remote()))
			must(t, errors.Join(first.Wait(ctx), third.Wait(ctx)))
			wantError(t, second.Wait(ctx), gex.ErrNoHandler, gex.ErrNotSent)
		})
	})
}

func TestFreeEndsAWaitForCredit(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		resume := newGate()
		run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			stuck := gex.Handle(rt, "stuck", func(ctx context.Context, _ gex.Message[none]) error { return resume.wait(ctx) })
			other := gex.Handle(rt, "other", ignore[none])
			if join(t, ctx, rt); rt.Rank() == 1 {
				return
			}
			defer resume.open()
			must(t, other.Send(ctx, 1, none{}, nil)) // its route keeps the pair open
			ended := make(chan error)
			go func() {
				var err error
				for err == nil {
					err = stuck.Send(ctx, 1, none{}, nil)
				}
				ended <- err
			}()
			await(t, ctx, "a stall", func() bool { return rt.Stats().Peers[1].CreditStalls > 1 })
			must(t, stuck.Free())
			wantError(t, <-ended, gex.ErrInvalid, gex.ErrNotSent)
		}, limits(tiny))
	})
}

func TestALookupEndsWithItsContext(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		paused, joined := newStall(), newGate()
		run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			if rt.Rank() == 1 {
				join(t, paused.on(ctx), rt)
				joined.open()
				return
			}
			join(t, ctx, rt)
			must(t, joined.wait(ctx))
			paused.after(0)
			defer paused.resumed.open()
			short, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			err := gex.Handle[int](rt, "late", nil).Send(short, 1, 0, nil)
			wantError(t, err, context.DeadlineExceeded, gex.ErrNotSent)
		})
	})
}

func TestMistakesAfterJoinLoseNothingElse(t *testing.T) {
	everywhere(t, 1, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		disk, source := rt.Endpoint("disk"), rt.Endpoint("source")
		store := gex.Handle(rt, "store", ignore[int], gex.On(disk))
		join(t, ctx, rt)
		invalid := func(err error, text string) {
			t.Helper()
			wantError(t, err, gex.ErrInvalid)
			require.ErrorContains(t, err, text)
		}
		twice := gex.Handle(rt, "store", ignore[int])
		invalid(twice.Send(ctx, 0, 0, nil), "twice")
		invalid(twice.Free(), "twice")
		invalid(rt.Quiesce(ctx), "twice")
		invalid(rt.Endpoint("").Free(), "default endpoint")
		invalid(disk.Free(), "free them first")

		apart := store.From(source)
		must(t, errors.Join(apart.Send(ctx, 0, 0, nil), source.Free(), store.Send(ctx, 0, 0, nil), rt.Quiesce(ctx)))
		invalid(apart.Send(ctx, 0, 0, nil), "freed")
		invalid(store.From(source).TrySend(0, 0, nil), "freed")
		invalid(source.Do(ctx, func() {}), "freed")
		invalid(source.Free(), "freed")

		must(t, store.Free())
		invalid(store.Send(ctx, 0, 0, nil), "freed")
		invalid(store.From(disk).Send(ctx, 0, 0, nil), "freed")
		invalid(store.Free(), "freed")
		must(t, errors.Join(rt.Close(ctx), disk.Free()))
	}, unlogged())
}

func TestRegisteringAndFreeingLeavesMemoryFlat(t *testing.T) {
	eachTransportInTurn(t, func(t *testing.T) {
		run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			join(t, ctx, rt)
			const rounds, each = 300, 2 << 10 // more rounds than there may be endpoints
			heapAfter := func(phase string) int64 {
				for i := range rounds {
					name, state := fmt.Sprint(phase, i, strings.Repeat(".", 240)), make([]byte, 4*each)
					endpoint := rt.Endpoint(name)
					h := gex.HandleCall(rt, name, func(context.Context, gex.Message[none]) (byte, []byte, error) { return state[0], nil, nil }, gex.On(endpoint))
					must(t, rt.Barrier(ctx))
					_, _, err := h.Call(ctx, 1-rt.Rank(), none{}, nil)
					must(t, errors.Join(err, rt.Barrier(ctx), h.Free(), endpoint.Free()))
				}
				must(t, rt.Quiesce(ctx))
				m := liveHeap()
				must(t, rt.Barrier(ctx))
				return int64(m.HeapAlloc)
			}
			first := heapAfter("a")
			require.Less(t, heapAfter("b")-first, int64(rounds*each), "an endpoint and a handler on both ranks take more than that")
		})
	})
}

// Some are registered before Join, and the rest after.
func TestTheLimitsOnHandlersAndEndpointsCanBeReached(t *testing.T) {
	const handlers, endpoints = 1 << 16, 1 << 8
	run(t, scale(1, 2), func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var sum atomic.Int64
		on := []gex.HandlerOption{gex.On(rt.Endpoint(""))}
		for len(on) < endpoints {
			on = append(on, gex.On(rt.Endpoint(fmt.Sprint(len(on)))))
		}
		all := make([]*gex.Handler[int], handlers)
		for i := range all {
			if i == scale(1000, handlers-1000) {
				join(t, ctx, rt)
			}
			all[i] = gex.Handle(rt, fmt.Sprintf("%*d", scale(1, 255), i), func(_ context.Context, m gex.Message[int]) error {
				sum.Add(int64(m.Header - i + 1))
				return nil
			}, on[i%endpoints])
		}
		must(t, rt.Barrier(ctx))
		step := scale(64, 1)
		for i := 0; i < handlers; i += step {
			must(t, all[i].Send(ctx, (rt.Rank()+1)%rt.Size(), i, nil))
		}
		must(t, rt.Quiesce(ctx))
		require.EqualValues(t, handlers/step, sum.Load())

		require.ErrorContains(t, gex.Handle(rt, "one more", ignore[int]).Free(), "65536 handlers, which is the limit")
		require.ErrorContains(t, rt.Endpoint("one more").Free(), "256 endpoints, which is the limit")
		wantError(t, rt.Quiesce(ctx), gex.ErrInvalid)
		must(t, errors.Join(all[0].Free(), gex.Handle(rt, "one more", ignore[int]).Free()))
	}, unlogged())
}
