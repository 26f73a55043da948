package conformance

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

func requireTeamWorks(t *testing.T, ctx context.Context, team *gex.Team) {
	t.Helper()
	count := []int{1}
	require.NoError(t, gex.AllReduce(ctx, team, count, count, gex.Sum[int]()))
	require.Equal(t, team.Size(), count[0])
}

func TestOneRankMakesAnotherCall(t *testing.T) {
	everywhere(t, 6, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		world, sum := rt.World(), gex.Sum[int64]()
		ones := slices.Repeat([]int64{1}, 9000)
		v := slices.Clone(ones)
		for _, c := range []struct {
			text string
			odd  func() error
		}{
			{"Barrier", func() error { return world.Barrier(ctx) }},
			{"AllReduce of 2 int64 by Sum", func() error { return gex.AllReduce(ctx, world, v[:2], v[:2], sum) }},
			{"Reduce of 9000 int64 by Sum with root 1", func() error { return gex.Reduce(ctx, world, v, v, sum, 1) }},
			{"Reduce of 2 int64 by Sum with root 4", func() error { return gex.Reduce(ctx, world, v[:2], v[:2], sum, 4) }},
			{"Reduce of 2 int64 by Max with root 1", func() error { return gex.Reduce(ctx, world, v[:2], v[:2], gex.Max[int64](), 1) }},
			{"Reduce of 2 float64 by Sum with root 1", func() error {
				return gex.Reduce(ctx, world, make([]float64, 2), make([]float64, 2), gex.Sum[float64](), 1)
			}},
		} {
			var err error
			if rt.Rank() == 3 {
				err = c.odd()
			} else {
				err = gex.Reduce(ctx, world, v[:2], v[:2], sum, 1)
			}
			require.ErrorIs(t, err, gex.ErrMismatch)
			require.ErrorContains(t, err, "rank 0 called Reduce of 2 int64 by Sum with root 1, but rank 3 called "+c.text)
			require.True(t, slices.Equal(ones, v))
			requireTeamWorks(t, ctx, world)
		}
	})
}

func TestBadArgumentsToCollectives(t *testing.T) {
	run(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		world, v := rt.World(), make([]int, 6)
		require.ErrorIs(t, world.Barrier(ctx), gex.ErrNotJoined)
		join(t, ctx, rt)

		require.ErrorIs(t, gex.Broadcast(ctx, world, v, 3), gex.ErrUnknownRank)
		require.ErrorIs(t, gex.Broadcast(ctx, world, v, -1), gex.ErrUnknownRank)
		_, unequal := gex.AllToAllVarying(ctx, world, [][]int{v})
		for _, err := range []error{
			unequal,
			gex.Broadcast(ctx, world, []string{"a"}, 0),
			gex.AllReduce(ctx, world, v[:5], v, gex.Sum[int]()),
			gex.AllReduce(ctx, world, v, v, gex.Op[int]{}),
			gex.Scan(ctx, world, v, v, gex.OpFunc[int](nil)),
			gex.AllGather(ctx, world, v, v[:1]),
			gex.AllToAll(ctx, world, v[:4], v[:4]),
			gex.ReduceScatter(ctx, world, v[:1], v, gex.Sum[int]()),
			gex.Broadcast(ctx, nil, v, 0),
			world.Free(),
		} {
			require.ErrorIs(t, err, gex.ErrInvalid)
		}

		// Only the root can see this mistake, and nobody is left waiting.
		err := gex.Gather(ctx, world, v[:5], v[:2], 1)
		require.ErrorContains(t, err, "len(dst) is 5 and must be 6")
		require.ErrorIs(t, err, map[bool]error{true: gex.ErrInvalid, false: gex.ErrMismatch}[rt.Rank() == 1])

		if rt.Rank() == 0 {
			require.ErrorIs(t, world.Barrier(ended()), context.Canceled)
		}
		requireTeamWorks(t, ctx, world)

		for _, ranks := range [][]int{nil, {0, 1, 2, 2}, {(rt.Rank() + 1) % 3}} {
			_, err = rt.NewTeam(ranks)
			require.ErrorIs(t, err, gex.ErrInvalid)
		}
		_, err = rt.NewTeam([]int{rt.Rank(), 3})
		require.ErrorIs(t, err, gex.ErrUnknownRank)

		team, err := world.Split(ctx, 0, 0)
		require.NoError(t, err)
		require.NoError(t, team.Free())
		require.ErrorContains(t, team.Barrier(ctx), "has been freed")
		require.ErrorIs(t, team.Free(), gex.ErrInvalid)
	})
}

func TestTwoGoroutinesInOneCollective(t *testing.T) {
	refused := make(chan struct{})
	run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		if rt.Rank() == 1 {
			<-refused
			require.NoError(t, rt.Barrier(ctx))
			return
		}
		results := make(chan error)
		for range 2 {
			go func() { results <- rt.Barrier(ctx) }()
		}
		err := <-results
		close(refused)
		require.ErrorIs(t, err, gex.ErrInvalid)
		require.ErrorContains(t, err, "another goroutine is in Barrier")
		require.NoError(t, <-results)
	})
}

func TestDeadlineNamesTheRankThatSkippedABarrier(t *testing.T) {
	const size, late = 8, 5
	eachTransport(t, func(t *testing.T) {
		short, expire := imminent(t.Context())
		var ranks [size]*gex.Runtime
		var pings [size]*gex.Method[none, none]
		run(t, size, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			ranks[rt.Rank()], pings[rt.Rank()] = rt, gex.HandleCall(rt, "ping", echo[none])
			join(t, ctx, rt)
			must(t, rt.Barrier(ctx))
			if rt.Rank() == late {
				defer expire()
				for _, other := range ranks {
					await(t, ctx, "the others", func() bool { return other == rt || other.Stats().Teams[0].Collectives == 2 })
				}
				// The roll call takes a few ticks and round trips, however long those are.
				for range 8 {
					time.Sleep(2 * time.Millisecond)
					inParallel(size*size, func(i int) {
						_, _, err := pings[i/size].Call(ctx, i%size, none{}, nil)
						must(t, err)
					})
				}
				expire()
			} else {
				err := rt.Barrier(short)
				wantError(t, err, context.DeadlineExceeded, gex.ErrTeamBroken)
				require.ErrorContains(t, err, "rank 5 never arrived")
				absent, _ := errors.AsType[*gex.AbsentError](err)
				require.Equal(t, &gex.AbsentError{Late: []int{late}}, absent)
			}
			// The program goes on with a new team; the old one fails at once.
			team, err := rt.NewTeam(rt.World().Ranks())
			require.NoError(t, err)
			requireTeamWorks(t, ctx, team)
			require.ErrorIs(t, rt.Barrier(ctx), gex.ErrTeamBroken)
		})
	})
}

// The race detector sees any use of v after the call has returned.
func TestCancelledCollectiveLetsGoOfItsBuffers(t *testing.T) {
	everywhere(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		short, cancel := context.WithCancel(ctx)
		defer cancel()
		v := make([]uint64, 1<<18)
		add := gex.OpFunc(func(a, b uint64) uint64 {
			if rt.Rank() == 1 {
				cancel()
			}
			return a + b
		})
		err := gex.AllReduce(short, rt.World(), v, v, add)
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, gex.ErrTeamBroken)
		pattern := slices.Repeat([]uint64{7}, len(v))
		copy(v, pattern)
		require.NoError(t, rt.Quiesce(ctx))
		require.True(t, slices.Equal(pattern, v))
	})
}

func TestDeathFailsACollectiveOnEveryMember(t *testing.T) {
	everywhere(t, 6, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		var err error
		others, _ := rt.NewTeam([]int{0, 1, 3, 4, 5})
		v, calls := make([]uint64, 1<<14), 0
		for ; err == nil; calls++ {
			err = gex.AllReduce(ctx, rt.World(), v, v, gex.OpFunc(func(a, _ uint64) uint64 {
				if rt.Rank() == 2 && calls == 1 {
					_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				}
				return a
			}))
		}
		down, ok := errors.AsType[*gex.PeerError](err)
		require.True(t, ok, err)
		require.Equal(t, 2, down.Rank)
		require.ErrorIs(t, err, gex.ErrTeamBroken)
		requireTeamWorks(t, ctx, others)
		_, err = rt.World().Shrink(ctx)
		require.NoError(t, err)
	}, gextest.Processes(), gextest.MayFail(2))
}

func TestBarrierAgainstClose(t *testing.T) {
	run(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		if rt.Rank() != 1 {
			hurried, _ := imminent(ctx) // which brings the roll call forward by two seconds
			err := rt.Barrier(scale(hurried, ctx))
			require.ErrorIs(t, err, gex.ErrMismatch)
			require.ErrorContains(t, err, "rank 1 called Close")
		}
	})
}

func TestQuiesceCanBeRetriedAndMetByClose(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		var gaveUp sync.WaitGroup
		gaveUp.Add(2)
		run(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			join(t, ctx, rt)
			if rt.Rank() == 2 {
				gaveUp.Wait()
			} else {
				err := rt.Quiesce(soon(t, ctx))
				gaveUp.Done()
				require.ErrorIs(t, err, context.DeadlineExceeded)
			}
			for range rt.Rank() {
				require.NoError(t, rt.Quiesce(ctx))
			}
		})
	})
}
