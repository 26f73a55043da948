package conformance

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

func TestLocalComesBeforeRemoteAndRemoteAfterTheHandler(t *testing.T) {
	for _, size := range []int{8, 300 << 10} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			eachTransport(t, func(t *testing.T) {
				var seen sequence
				resume := newGate()
				run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
					take := gex.Handle(rt, "take", seen.takeAfter(resume))
					join(t, ctx, rt)
					if rt.Rank() == 1 {
						must(t, rt.Quiesce(ctx))
						return
					}
					var local, remote gex.Event
					var told []string
					tell := func(stage string) func(error) {
						return func(err error) { told = append(told, fmt.Sprint(stage, " ", err)) }
					}
					<-remote.Done() // the zero Event is done
					payload := fill(0, size)
					must(t, take.SendAsync(ctx, 1, parcel{0, size}, payload,
						gex.OnRemote(tell("remote")), remote.Remote(), gex.OnLocal(tell("local")), local.Local(), gex.OnRemote(tell("again"))))
					select {
					case <-local.Done():
					case <-remote.Done():
						t.Fatal("remote completion came before the handler finished")
					}
					clear(payload)
					wantError(t, remote.Wait(soon(t, ctx)), context.DeadlineExceeded)

					// The event grows into a group, and select alone waits for it.
					for i := 1; i < 10; i++ {
						must(t, take.SendAsync(ctx, 1, parcel{Seq: i}, nil, remote.Remote()))
					}
					resume.open()
					select {
					case <-remote.Done():
					case <-ctx.Done():
						t.Fatal("the group never completed")
					}
					require.EqualValues(t, 10, seen.total.Load())
					must(t, errors.Join(local.Err(), remote.Err(), rt.Quiesce(ctx)))
					require.Equal(t, []string{"local <nil>", "remote <nil>", "again <nil>"}, told)
				}, withoutHeartbeats)
			})
		})
	}
}

func TestCompletionsFireOnceWhenTheSendFails(t *testing.T) {
	everywhere(t, 1, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		noop := gex.Handle(rt, "noop", ignore[none])
		told := make(chan error, 100)
		tell := func(err error) { told <- err }
		var event gex.Event
		fails := func(ctx context.Context, to int, cause error) {
			t.Helper()
			for _, size := range []int{0, 100 << 10} {
				wantError(t, noop.SendAsync(ctx, to, none{}, fill(0, size), gex.OnLocal(tell), gex.OnRemote(tell), event.Remote()), cause, gex.ErrNotSent)
				for _, err := range []error{<-told, <-told, event.Wait(ctx)} {
					wantError(t, err, cause, gex.ErrNotSent)
				}
			}
		}
		fails(ctx, 0, gex.ErrNotJoined)
		join(t, ctx, rt)
		fails(ctx, 1, gex.ErrUnknownRank)
		fails(ended(), 0, context.Canceled)
		must(t, errors.Join(noop.SendAsync(ctx, 0, none{}, nil, event.Remote()), event.Wait(ctx))) // the old error is forgotten
		must(t, rt.Close(ctx))
		fails(ctx, 0, gex.ErrClosed)
		require.Empty(t, told)
	})
}

func TestACallbacksPanicIsReported(t *testing.T) {
	everywhere(t, 1, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		noop := gex.Handle(rt, "noop", ignore[none])
		join(t, ctx, rt)
		for _, mishap := range []func(error){func(error) { panic("oops") }, func(error) { runtime.Goexit() }} {
			next := false
			must(t, noop.SendAsync(ctx, 0, none{}, nil, gex.OnLocal(mishap), gex.OnRemote(func(error) { next = true })))
			wantError(t, rt.Quiesce(ctx), gex.ErrPanic)
			require.True(t, next)
		}
	}, gextest.Config(gex.Config{Logger: new(logBook).logger()}))
}

func TestOthersQueueBehindAPreparedMessage(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		var seen sequence
		run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			take := gex.Handle(rt, "take", seen.take)
			join(t, ctx, rt)
			sent := 0
			// Many times the window, so that leaked credit would stop it.
			for round := 0; round < 40 && rt.Rank() == 0; round++ {
				var done gex.Event
				commit := round%2 == 1
				m, err := take.Prepare(ctx, 1, parcel{sent, round}, 3000, done.Remote())
				must(t, err)
				require.Len(t, m.Payload(), 3000)
				before := int64(sent)
				if commit {
					sent++
				}
				for _, size := range []int{0, 2000, 2000, 5000} {
					must(t, take.SendAsync(ctx, 1, parcel{sent, size}, fill(sent, size)))
					sent++
				}
				if round < 2 {
					wantError(t, rt.Flush(soon(t, ctx), 1), context.DeadlineExceeded)
				}
				require.LessOrEqual(t, seen.total.Load(), before)
				if commit {
					copy(m.Payload(), fill(int(before), round))
					wantError(t, m.Commit(3001), gex.ErrInvalid)
					must(t, errors.Join(m.Commit(round), done.Wait(ctx)))
				}
				if m.Cancel(); !commit {
					wantError(t, done.Wait(ctx), gex.ErrNotSent)
				}
				wantError(t, m.Commit(0), gex.ErrInvalid)
				require.Nil(t, m.Payload())
			}
			_, err := take.Prepare(ctx, 1, parcel{}, 4<<10)
			wantError(t, err, gex.ErrTooLarge, gex.ErrNotSent)
			_, err = take.Prepare(ctx, 1, parcel{}, -1)
			wantError(t, err, gex.ErrInvalid)
			must(t, rt.Quiesce(ctx))
			require.EqualValues(t, 40*4+20, seen.total.Load())
			require.Zero(t, rt.Stats().Buffers.InUse)
			require.Zero(t, rt.Stats().Peers[1].PendingCompletions)
		}, limits(gex.Limits{Window: 32 << 10, BufferSize: 4 << 10}))
	})
}

func TestALargeSendIsCancelledMidway(t *testing.T) {
	size := scale(12<<20, 64<<20) // more than a link holds
	for name, window := range map[string]int{"within the window": 128 << 20, "beyond it": 1 << 20} {
		t.Run(name, func(t *testing.T) {
			eachTransport(t, func(t *testing.T) {
				var seen sequence
				s := newStall()
				run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
					take := gex.Handle(rt, "take", seen.take)
					if rt.Rank() == 1 {
						s.after(300 << 10)
						join(t, s.on(ctx), rt)
						return
					}
					defer s.resumed.open()
					join(t, ctx, rt)
					midway, cancel := context.WithCancel(ctx)
					go func() {
						_ = s.stalled.wait(ctx) // the send shows any failure
						cancel()
					}()
					payload := fill(0, size)
					wantError(t, take.Send(midway, 1, parcel{0, size}, payload), context.Canceled, gex.ErrNotSent)
					clear(payload) // which the race detector and TCP's checksum would notice
					s.resumed.open()
					must(t, take.Send(ctx, 1, parcel{0, 2 << 20}, fill(0, 2<<20)))
				}, limits(gex.Limits{Window: window, LargeBudget: 1}))
				require.EqualValues(t, 1, seen.total.Load())
			})
		})
	}
}

func TestFlushWaitsUntilMessagesHaveLeft(t *testing.T) {
	const size = 12 << 20
	eachTransport(t, func(t *testing.T) {
		s := newStall()
		run(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			noop := gex.Handle(rt, "noop", ignore[none])
			if rt.Rank() == 1 {
				s.after(100 << 10)
				ctx = s.on(ctx)
			}
			if join(t, ctx, rt); rt.Rank() != 0 {
				return
			}
			defer s.resumed.open()
			var local gex.Event
			must(t, errors.Join(noop.SendAsync(ctx, 1, none{}, make([]byte, size), local.Local()), noop.Send(ctx, 2, none{}, nil)))
			must(t, rt.Flush(ctx, 2))
			err := rt.Flush(soon(t, ctx))
			wantError(t, err, context.DeadlineExceeded)
			require.ErrorContains(t, err, "rank 1")
			s.resumed.open()
			must(t, rt.Flush(ctx))
			require.GreaterOrEqual(t, rt.Stats().Peers[1].FragmentBytes, uint64(size))
			must(t, local.Wait(ctx))
		})
	})
}

func TestFlushesThatGiveUpLeaveNothingBehind(t *testing.T) {
	const n = 1000
	run(t, 1, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		noop := gex.Handle(rt, "noop", ignore[none])
		join(t, ctx, rt)
		first, err := noop.Prepare(ctx, 0, none{}, 0)
		must(t, err)
		before := int64(liveHeap().HeapObjects)
		for range n {
			wantError(t, rt.Flush(ended()), context.Canceled)
		}
		require.Less(t, int64(liveHeap().HeapObjects)-before, int64(n/2))

		// What the earlier calls waited for has left, but not all that this one does.
		second, err := noop.Prepare(ctx, 0, none{}, 0)
		must(t, errors.Join(err, first.Commit(0)))
		wantError(t, rt.Flush(soon(t, ctx)), context.DeadlineExceeded)
		must(t, errors.Join(second.Commit(0), rt.Flush(ctx)))
	})
}
