package conformance

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

func TestAHandlersFailureReachesWhoeverWaits(t *testing.T) {
	mishaps := []struct {
		happen func() error
		text   string
		cause  error
	}{
		{func() error { return errors.New("out of cheese") }, "out of cheese", nil},
		{func() error { return fmt.Errorf("inner: %w", context.Canceled) }, "inner", context.Canceled},
		{func() error { panic("out of cheese") }, "handlers_test.go", gex.ErrPanic},
		{func() error { runtime.Goexit(); return nil }, "Goexit", gex.ErrPanic},
	}
	for name, option := range map[string]gex.HandlerOption{"plain": {}, "concurrent": gex.Concurrent()} {
		t.Run(name, func(t *testing.T) {
			var book logBook
			everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
				var seen sequence
				take := gex.Handle(rt, "take", seen.take)
				fail := gex.Handle(rt, "fail", func(_ context.Context, m gex.Message[int]) error { return mishaps[m.Header].happen() }, option)
				ask := gex.HandleCall(rt, "fail to reply", func(_ context.Context, m gex.Message[int]) (none, []byte, error) {
					return none{}, nil, mishaps[m.Header].happen()
				}, option)
				join(t, ctx, rt)
				other, sent := 1-rt.Rank(), 0
				for i, mishap := range mishaps {
					check := func(err error, rank int) {
						t.Helper()
						var remote *gex.RemoteError
						require.ErrorAs(t, err, &remote)
						require.Equal(t, rank, remote.Rank)
						require.Contains(t, remote.Handler, "fail")
						require.ErrorContains(t, err, mishap.text)
						require.True(t, mishap.cause == nil || errors.Is(err, mishap.cause), "%v", err)
					}
					for _, size := range []int{0, 100 << 10} {
						_, _, err := ask.Call(ctx, other, i, fill(0, size))
						check(err, other)
						var done gex.Event
						must(t, fail.SendAsync(ctx, other, i, fill(0, size), done.Remote()))
						check(done.Wait(ctx), other)
						must(t, errors.Join(rt.Quiesce(ctx), rt.Barrier(ctx)))

						// Nobody waits for this one. Its neighbours are unharmed.
						must(t, errors.Join(take.Send(ctx, other, parcel{Seq: sent}, nil), fail.Send(ctx, other, i, fill(0, size)),
							take.Send(ctx, other, parcel{Seq: sent + 1}, nil)))
						sent += 2
						check(rt.Quiesce(ctx), rt.Rank())
						require.EqualValues(t, sent, seen.total.Load())
						require.Contains(t, book.String(), mishap.text)
						must(t, rt.Barrier(ctx))
					}
				}
				must(t, fail.Send(ctx, other, 0, nil))
				require.ErrorContains(t, rt.Close(ctx), "out of cheese")
			}, gextest.Config(gex.Config{Logger: book.logger()}))
		})
	}
}

// Calls in a row to one handler each come alone, which has a path of its own.
func TestALoneMessagesMishapLeavesItsEndpointWorking(t *testing.T) {
	mishaps := []func(){func() {}, func() { panic("out of cheese") }, func() {}, runtime.Goexit}
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		runs := 0
		ask := gex.HandleCall(rt, "ask", func(_ context.Context, m gex.Message[int]) (int, []byte, error) {
			runs++
			mishaps[m.Header%len(mishaps)]()
			return runs, nil, nil
		})
		join(t, ctx, rt)
		for i := 0; i < 5*len(mishaps) && rt.Rank() == 0; i++ {
			if got, _, err := ask.Call(ctx, 1, i, nil); i%2 == 1 {
				require.ErrorIs(t, err, gex.ErrPanic)
			} else {
				must(t, err)
				require.Equal(t, i+1, got)
			}
		}
	})
}

func TestNothingWaitsWhereItMustNot(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		resume := newGate()
		defer resume.open()
		var pending gex.Event
		side := rt.Endpoint("side")
		stalled := newGate()
		hold := gex.Handle(rt, "hold", func(ctx context.Context, _ gex.Message[none]) error {
			stalled.open()
			return resume.wait(ctx)
		}, gex.On(side))
		mirror := gex.HandleCall(rt, "mirror", echo[int])
		tryAll := func() {
			ctx := context.Background() // not the handler's own
			_, _, called := mirror.Call(ctx, 1, 0, nil)
			_, local := rt.LocalRanks(ctx)
			for name, err := range map[string]error{
				"Call": called, "LocalRanks": local, "Barrier": rt.Barrier(ctx), "Quiesce": rt.Quiesce(ctx), "Close": rt.Close(ctx),
				"Flush": rt.Flush(ctx), "Wait": pending.Wait(ctx), "Do": side.Do(ctx, func() {}),
			} {
				assert.ErrorIs(t, err, gex.ErrWouldDeadlock, name)
			}
			assert.NoError(t, hold.Send(ctx, rt.Rank(), none{}, fill(0, 3000)), "a send without credit spills")
		}
		try := gex.Handle(rt, "try", func(context.Context, gex.Message[none]) error { tryAll(); return nil })
		finish := gex.HandleCall(rt, "finish", func(ctx context.Context, _ gex.Message[none]) (none, []byte, error) {
			assert.ErrorIs(t, rt.Close(ctx), gex.ErrWouldDeadlock)
			return none{}, nil, rt.Quiesce(ctx)
		}, gex.Concurrent())
		join(t, ctx, rt)
		must(t, errors.Join(hold.SendAsync(ctx, rt.Rank(), none{}, fill(0, 900), pending.Remote()), stalled.wait(ctx)))

		var done gex.Event
		called := newGate()
		must(t, try.SendAsync(ctx, rt.Rank(), none{}, nil, done.Remote(), gex.OnRemote(func(error) { tryAll(); called.open() })))
		must(t, errors.Join(done.Wait(ctx), called.wait(ctx), rt.Endpoint("").Do(ctx, tryAll)))

		_, _, err := finish.Call(ctx, rt.Rank(), none{}, nil)
		wantError(t, err, gex.ErrWouldDeadlock)
		rt.Go(func(ctx context.Context) error {
			assert.ErrorIs(t, rt.Quiesce(ctx), gex.ErrWouldDeadlock)
			return nil
		})
		must(t, rt.Barrier(ctx))
	}, limits(tiny))
}

func TestPlainHandlersAndDoRunOneAtATime(t *testing.T) {
	n := scale(300, 30_000)
	everywhere(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var inside atomic.Bool
		count := 0
		touch := func() {
			if inside.Swap(true) {
				t.Error("two are inside the endpoint")
			}
			if count++; count%400 == 0 {
				time.Sleep(3 * time.Millisecond) // long enough for reading to pass on
			}
			inside.Store(false)
		}
		e := rt.Endpoint("state")
		first := gex.Handle(rt, "first", func(context.Context, gex.Message[none]) error { touch(); return nil }, gex.On(e))
		second := gex.Handle(rt, "second", func(ctx context.Context, _ gex.Message[int]) error { return e.Do(ctx, touch) }, gex.On(e))
		second = second.From(rt.Endpoint(""))
		join(t, ctx, rt)
		inParallel(3, func(to int) {
			for range n {
				must(t, errors.Join(first.Send(ctx, to, none{}, nil), second.Send(ctx, to, 0, nil), e.Do(ctx, touch)))
			}
		})
		must(t, rt.Quiesce(ctx))
		require.Equal(t, 9*n, count)
	})
}

func TestDoSurvivesADeadlineAndAPanic(t *testing.T) {
	everywhere(t, 1, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		entered, resume, e := newGate(), newGate(), rt.Endpoint("")
		hold := gex.Handle(rt, "hold", func(ctx context.Context, _ gex.Message[none]) error { entered.open(); return resume.wait(ctx) })
		mirror := gex.HandleCall(rt, "mirror", echo[int])
		join(t, ctx, rt)
		must(t, errors.Join(hold.Send(ctx, 0, none{}, nil), entered.wait(ctx)))
		err := e.Do(soon(t, ctx), func() { t.Error("Do ran beside a handler, or after it gave up") })
		wantError(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, `"hold"`)
		resume.open()
		require.Panics(t, func() { _ = e.Do(ctx, func() { panic("mine") }) })
		inParallel(1, func(int) { _ = e.Do(ctx, runtime.Goexit) })
		_, _, err = mirror.Call(ctx, 0, 0, nil)
		must(t, err)
	})
}

func TestAStalledEndpointDelaysNoOther(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		var seen sequence
		resume := newGate()
		run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			slow, quick := rt.Endpoint("slow"), rt.Endpoint("quick")
			take := gex.Handle(rt, "take", seen.takeAfter(resume), gex.On(slow))
			noop := gex.Handle(rt, "noop", ignore[none], gex.On(slow))
			mirror := gex.HandleCall(rt, "mirror", echo[int], gex.On(quick))
			join(t, ctx, rt)
			if rt.Rank() == 1 {
				return
			}
			defer resume.open()
			for i := 0; take.TrySend(1, parcel{i, 100}, fill(i, 100)) == nil; i++ {
			}
			wantError(t, noop.TrySend(1, none{}, nil), gex.ErrNoCredit)
			must(t, noop.From(quick).TrySend(1, none{}, nil)) // another pair, with its own credit
			for _, m := range []*gex.Method[int, int]{mirror, mirror.From(slow)} {
				for i := range 20 {
					_, reply, err := m.Call(ctx, 1, i, fill(i, 200*i))
					must(t, errors.Join(err, intact(reply, i, 200*i)))
				}
			}
			require.Zero(t, seen.total.Load())
		}, limits(tiny))
		require.Positive(t, seen.total.Load())
	})
}

func TestConcurrentHandlersCallBackAndForth(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var descend *gex.Method[int, int]
		descend = gex.HandleCall(rt, "descend", func(ctx context.Context, m gex.Message[int]) (int, []byte, error) {
			if m.Header == 0 {
				return 0, m.Payload, nil
			}
			depth, _, err := descend.Call(ctx, m.From, m.Header-1, m.Payload)
			return depth + 1, m.Payload, err // which has outlived the wait
		}, gex.Concurrent())
		join(t, ctx, rt)
		inParallel(scale(32, 500), func(g int) {
			for i := range scale(3, 30) {
				depth, reply, err := descend.Call(ctx, 1-rt.Rank(), 4, fill(g, i*700))
				must(t, errors.Join(err, intact(reply, g, i*700)))
				assert.Equal(t, 4, depth)
			}
		})
	}, limits(tiny))
}

func TestTheCapsOnConcurrentHandlersSlowSenders(t *testing.T) {
	for name, l := range map[string]gex.Limits{"number": {MaxConcurrent: 4}, "bytes": {MaxConcurrentBytes: 4500}} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
				var running, done atomic.Int32
				four := newGate()
				work := gex.Handle(rt, "work", func(ctx context.Context, _ gex.Message[none]) error {
					defer running.Dec()
					if n := running.Inc(); n > 4 {
						return fmt.Errorf("%d handlers run at once", n)
					} else if n == 4 {
						four.open()
					}
					defer done.Inc()
					time.Sleep(time.Millisecond)
					return four.wait(ctx)
				}, gex.Concurrent())
				join(t, ctx, rt)
				for range 40 {
					must(t, work.Send(ctx, 1-rt.Rank(), none{}, fill(0, 1000)))
				}
				must(t, rt.Quiesce(ctx))
				require.EqualValues(t, 40, done.Load())
			}, limits(l))
		})
	}
}

func TestPastTheCapOnConcurrentHandlersIsAnErrorNotADeadlock(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		resume := newGate()
		hold := gex.HandleCall(rt, "hold", func(ctx context.Context, _ gex.Message[none]) (none, []byte, error) {
			return none{}, nil, resume.wait(ctx)
		}, gex.Concurrent())
		release := gex.Handle(rt, "release", func(context.Context, gex.Message[none]) error { resume.open(); return nil })
		unheard := gex.Handle(rt, "unheard", ignore[none], gex.Concurrent())
		join(t, ctx, rt)
		if rt.Rank() == 1 {
			return
		}
		var refused atomic.Int32
		inParallel(3, func(int) {
			if _, _, err := hold.Call(ctx, 1, none{}, nil); err != nil {
				refused.Inc()
				assert.ErrorIs(t, err, gex.ErrBusy)
				assert.ErrorIs(t, err, gex.ErrNotSent)
				must(t, errors.Join(unheard.Send(ctx, 1, none{}, nil), release.Send(ctx, 1, none{}, nil)))
			}
		})
		require.EqualValues(t, 1, refused.Load())
		wantError(t, rt.Close(ctx), gex.ErrBusy)
	}, gextest.Config(gex.Config{Logger: new(logBook).logger(), Limits: gex.Limits{MaxConcurrent: 2}}))
}

// Merely examining such an error panics.
func TestANilPointerAsErrorDoesNotKillTheRank(t *testing.T) {
	run(t, 1, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		broken := func(context.Context, gex.Message[none]) (none, []byte, error) {
			return none{}, nil, (*gex.PeerError)(nil)
		}
		plain, concurrent := gex.HandleCall(rt, "plain", broken), gex.HandleCall(rt, "concurrent", broken, gex.Concurrent())
		join(t, ctx, rt)
		for _, m := range []*gex.Method[none, none]{plain, concurrent} {
			_, _, err := m.Call(ctx, 0, none{}, nil)
			wantError(t, err, gex.ErrPanic)
		}
	})
}
