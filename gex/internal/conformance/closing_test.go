package conformance

import (
	"context"
	"errors"
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

func TestQuiesceWaitsForTheLastHop(t *testing.T) {
	hops := scale(300, 10_000)
	eachTransport(t, func(t *testing.T) {
		var made atomic.Int64
		run(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			noop := gex.Handle(rt, "noop", ignore[none])
			var token *gex.Handler[int]
			token = gex.Handle(rt, "token", func(ctx context.Context, m gex.Message[int]) error {
				if m.Header == hops/2 {
					time.Sleep(scale(30*time.Millisecond, 3*time.Second))
				}
				if made.Inc(); m.Header == 1 {
					return nil
				}
				pass := func(ctx context.Context) error { return token.Send(ctx, (rt.Rank()+1)%3, m.Header-1, nil) }
				switch m.Header % 100 { // at times, the token is in no message at all
				case 10:
					rt.Go(func(ctx context.Context) error { time.Sleep(time.Millisecond); return pass(ctx) })
					return nil
				case 20:
					return noop.SendAsync(ctx, 0, none{}, nil, gex.OnRemote(func(error) {
						time.Sleep(time.Millisecond)
						assert.NoError(t, pass(ctx))
					}))
				}
				return pass(ctx)
			})
			join(t, ctx, rt)
			for phase := 1; phase <= 2; phase++ {
				if rt.Rank() == phase {
					must(t, token.Send(ctx, 0, hops, nil))
				}
				must(t, rt.Quiesce(ctx))
				require.EqualValues(t, phase*hops, made.Load())
				must(t, rt.Barrier(ctx))
			}
		})
	})
}

func TestQuiesceSaysWhatItWaitsForAndCanBeRepeated(t *testing.T) {
	everywhere(t, 1, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		entered, resume := newGate(), newGate()
		hold := gex.Handle(rt, "hold", func(ctx context.Context, _ gex.Message[none]) error { entered.open(); return resume.wait(ctx) })
		join(t, ctx, rt)
		must(t, errors.Join(hold.Send(ctx, 0, none{}, nil), entered.wait(ctx)))
		rt.Go(func(ctx context.Context) error { return errors.Join(resume.wait(ctx), io.ErrNoProgress) })
		err := rt.Quiesce(soon(t, ctx))
		wantError(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, `handler "hold"`)
		resume.open()
		wantError(t, rt.Quiesce(ctx), io.ErrNoProgress)
		rt.Go(func(context.Context) error { panic("oops") })
		wantError(t, rt.Quiesce(ctx), gex.ErrPanic)
		must(t, rt.Quiesce(ctx))
	}, gextest.Config(gex.Config{Logger: new(logBook).logger()}))
}

func TestSendCloseAndExitAtOnce(t *testing.T) {
	size := scale(6<<20, 64<<20)
	eachTransport(t, func(t *testing.T) {
		for range scale(1, 200) {
			run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
				var seen sequence
				take := gex.Handle(rt, "take", seen.take)
				join(t, ctx, rt)
				if rt.Rank() == 0 {
					must(t, errors.Join(take.Send(ctx, 1, parcel{0, size}, fill(0, size)), rt.Close(ctx)))
					syscall.Exit(0)
				}
				for i := range 500 { // on their way in as rank 0 starts to close
					must(t, take.Send(ctx, 0, parcel{i, 1000}, fill(i, 1000)))
				}
				must(t, rt.Close(ctx)) // which fails unless rank 0 departs cleanly
				require.EqualValues(t, 1, seen.total.Load())
			}, gextest.Processes(), gextest.MayFail(0))
		}
	})
}

func TestManyShortJobsCloseCleanly(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		for i := range scale(10, 1000) {
			var seen atomic.Int32
			run(t, 2+i%4, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
				count := gex.Handle(rt, "count", func(context.Context, gex.Message[none]) error { seen.Inc(); return nil })
				if join(t, ctx, rt); i%3 > 0 { // both ends dial at once
					must(t, count.Multicast(ctx, []int{0, 1, 2, 3, 4}[:rt.Size()], none{}, nil))
				}
			})
			require.EqualValues(t, min(i%3, 1)*(2+i%4)*(2+i%4), seen.Load())
		}
	})
}

// waitsOnRank2 has rank 0 wait on rank 2 in every way that messaging can, calls
// end there, and checks that each wait names rank 2 and that rank 1 carries on.
func waitsOnRank2(end func(rt *gex.Runtime), causes ...error) body {
	return func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		over := newGate()
		hold := gex.Handle(rt, "hold", func(ctx context.Context, _ gex.Message[none]) error { _ = over.wait(ctx); return nil })
		ask := gex.HandleCall(rt, "ask", echo[int])
		side := rt.Endpoint("side")
		finish := gex.Handle(rt, "finish", func(context.Context, gex.Message[none]) error { over.open(); return nil }, gex.On(side))
		die := gex.Handle(rt, "die", func(context.Context, gex.Message[none]) error { end(rt); return nil }, gex.On(side))
		var joined atomic.Int32 // rank 2's end could fail a Join
		ready := gex.Handle(rt, "ready", func(context.Context, gex.Message[none]) error { joined.Inc(); return nil })
		join(t, ctx, rt)
		if rt.Rank() != 0 {
			must(t, ready.Send(ctx, 0, none{}, nil))
			if _ = over.wait(ctx); rt.Rank() == 1 {
				wantDown(t, rt.Close(ctx), 2)
			}
			return
		}
		await(t, ctx, "the others", func() bool { return joined.Load() == 2 })
		var handled, left gex.Event
		must(t, hold.SendAsync(ctx, 2, none{}, nil, handled.Remote()))
		waits := []func() error{
			func() error { _, _, err := ask.Call(ctx, 2, 0, nil); return err },
			func() error { return handled.Wait(ctx) },
			func() (err error) {
				for err == nil {
					err = hold.Send(ctx, 2, none{}, fill(0, 500))
				}
				return err
			},
			func() error { // the second is never let in
				large := hold.From(side)
				return errors.Join(large.Send(ctx, 2, none{}, fill(0, 1<<10)), large.SendAsync(ctx, 2, none{}, fill(0, 1<<20), left.Local()), left.Wait(ctx))
			},
		}
		inParallel(len(waits)+1, func(i int) {
			if i == len(waits) {
				await(t, ctx, "a wait for credit", creditStalls(rt, 2))
				must(t, die.Send(ctx, 2, none{}, nil))
				return
			}
			err := waits[i]()
			wantDown(t, err, 2, causes...)
			assert.True(t, errors.Is(err, gex.ErrNotSent) || errors.Is(err, gex.ErrOutcomeUnknown), "%v", err)
		})
		wantError(t, handled.Err(), gex.ErrOutcomeUnknown)
		wantDown(t, hold.Send(ctx, 2, none{}, nil), 2, gex.ErrNotSent)
		wantDown(t, hold.TrySend(2, none{}, nil), 2, gex.ErrNotSent)
		wantDown(t, rt.Flush(ctx, 2), 2)
		_, err := hold.RecommendedPayload(2)
		wantDown(t, err, 2)

		_, _, err = ask.Call(ctx, 1, 0, nil)
		must(t, err)
		must(t, rt.Flush(ctx, 1))
		var told gex.Event // rank 1 leaves as soon as it has this
		wantDown(t, finish.MulticastAsync(ctx, []int{2, 1}, none{}, nil, told.Local()), 2)
		wantDown(t, rt.Close(ctx), 2)
	}
}

func TestEveryWaitOnAPeerEndsWithIt(t *testing.T) {
	l := tiny
	l.LargeBudget = 1
	options := []gextest.Option{gextest.Config(gex.Config{Limits: l, Logger: new(logBook).logger()}), gextest.MayFail(2)}
	t.Run("exit", func(t *testing.T) {
		everywhere(t, 3, waitsOnRank2(func(*gex.Runtime) { syscall.Exit(0) }), append(options, gextest.Processes())...)
	})
	t.Run("Abort", func(t *testing.T) {
		everywhere(t, 3, waitsOnRank2(func(rt *gex.Runtime) { rt.Abort(errors.New("out of cheese")) }, gex.ErrAborted), options...)
	})
	t.Run("Close out of time", func(t *testing.T) {
		everywhere(t, 3, waitsOnRank2(func(rt *gex.Runtime) {
			go func() { assert.ErrorIs(t, rt.Close(ended()), context.Canceled) }()
		}, gex.ErrDeparted), options...)
	})
}

func TestAbortEndsItsOwnWaitsAndSaysWhy(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		stopped := newGate()
		hold := gex.HandleCall(rt, "hold", func(ctx context.Context, _ gex.Message[none]) (none, []byte, error) {
			<-ctx.Done()
			return none{}, nil, nil
		}, gex.On(rt.Endpoint("side")))
		noop := gex.Handle(rt, "noop", ignore[none], gex.On(rt.Endpoint("side")))
		if join(t, ctx, rt); rt.Rank() == 1 {
			err := rt.Barrier(ctx)
			wantDown(t, err, 0, gex.ErrAborted)
			require.ErrorContains(t, err, "out of cheese")
			wantDown(t, rt.Close(soon(t, ctx)), 0)
			return
		}
		rt.Go(func(ctx context.Context) error { <-ctx.Done(); stopped.open(); return nil })
		told := make(chan error, 1)
		inParallel(2, func(i int) {
			if i == 0 {
				_, _, err := hold.Call(ctx, 1, none{}, nil)
				assert.ErrorIs(t, err, gex.ErrOutcomeUnknown)
				assert.ErrorIs(t, err, gex.ErrClosed)
				return
			}
			await(t, ctx, "the call", func() bool { return rt.Stats().Peers[1].Sent.Messages > 0 })
			must(t, noop.SendAsync(ctx, 1, none{}, nil, gex.OnRemote(func(err error) { told <- err })))
			rt.Abort(errors.New("out of cheese"))
		})
		wantError(t, <-told, gex.ErrOutcomeUnknown, gex.ErrClosed)
		must(t, stopped.wait(ctx))
		rt.Abort(nil)
	}, gextest.Config(gex.Config{Logger: new(logBook).logger()}))
}

func TestAbortAmidEveryKindOfSend(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		for round := range scale(6, 300) {
			run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
				var handled, owed atomic.Int64
				check := func(m gex.Message[parcel]) {
					assert.NoError(t, intact(m.Payload, m.Header.Seq, m.Header.Size))
					if handled.Inc() == int64(1+7*round%50) && rt.Rank() == 0 {
						rt.Abort(errors.New("enough"))
					}
				}
				take := gex.Handle(rt, "take", func(_ context.Context, m gex.Message[parcel]) error { check(m); return nil })
				mirror := gex.HandleCall(rt, "mirror", func(ctx context.Context, m gex.Message[parcel]) (parcel, []byte, error) {
					check(m)
					return echo(ctx, m)
				}, gex.Concurrent())
				defer rt.Abort(nil)
				if err := rt.Join(ctx); err != nil { // the other rank can be that quick
					require.True(t, errors.Is(err, gex.ErrClosed) || errors.As(err, new(*gex.PeerError)), "%v", err)
					return
				}
				sends := []func(to int, p parcel, payload []byte) error{
					func(to int, p parcel, payload []byte) error {
						defer clear(payload)
						return take.Send(ctx, to, p, payload)
					},
					func(to int, p parcel, payload []byte) error {
						defer clear(payload)
						_, _, err := mirror.Call(ctx, to, p, payload)
						return err
					},
					func(to int, p parcel, payload []byte) error {
						owed.Add(2)
						return take.SendAsync(ctx, to, p, payload, gex.OnLocal(func(error) { clear(payload); owed.Dec() }), gex.OnRemote(func(error) { owed.Dec() }))
					},
					func(to int, p parcel, _ []byte) error {
						owed.Inc()
						p.Size %= 900
						m, err := take.Prepare(ctx, to, p, 900, gex.OnRemote(func(error) { owed.Dec() }))
						if err != nil {
							return err
						}
						return m.Commit(copy(m.Payload(), p.payload()))
					},
				}
				inParallel(len(sends)*(2-rt.Rank()), func(g int) { // rank 0 also sends to itself
					var err error
					for i := 0; err == nil; i++ {
						p := parcel{i, []int{8, 900, 20_000}[(i+g)%3]}
						err = sends[g%len(sends)](1-rt.Rank()-g/len(sends), p, p.payload())
					}
					assert.True(t, errors.Is(err, gex.ErrNotSent) != errors.Is(err, gex.ErrOutcomeUnknown), "%v", err)
					assert.True(t, errors.Is(err, gex.ErrClosed) == (rt.Rank() == 0), "rank %d: %v", rt.Rank(), err)
				})
				await(t, ctx, "every completion", func() bool { return owed.Load() == 0 })
			}, gextest.Config(gex.Config{Logger: new(logBook).logger(), Limits: gex.Limits{Window: 8 << 10, BufferSize: 2 << 10, RingSize: 4 << 10}}))
		}
	})
}

func TestCloseFromSeveralGoroutines(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var seen sequence
		take := gex.Handle(rt, "take", seen.take)
		join(t, ctx, rt)
		must(t, take.Send(ctx, 1-rt.Rank(), parcel{0, 1 << 20}, fill(0, 1<<20)))
		inParallel(3-rt.Rank(), func(int) {
			assert.NoError(t, rt.Close(ctx))
			assert.EqualValues(t, 1, seen.total.Load())
		})
	})
}

func TestCloseAfterACallWasGivenUp(t *testing.T) {
	reply := fill(0, scale(1<<20+1, 4<<20))
	everywhere(t, 4, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		resume := newGate()
		late := gex.HandleCall(rt, "late", func(ctx context.Context, _ gex.Message[none]) (none, []byte, error) {
			return none{}, reply, resume.wait(ctx)
		})
		join(t, ctx, rt)
		_, _, err := late.Call(soon(t, ctx), 3-rt.Rank(), none{}, nil)
		wantError(t, err, context.DeadlineExceeded)
		must(t, rt.Barrier(ctx))
		resume.open()
	})
}
