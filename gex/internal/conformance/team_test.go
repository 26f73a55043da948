package conformance

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/internal/race"
)

func TestSplitAndTranslate(t *testing.T) {
	run(t, 7, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		me := rt.Rank()
		team, err := rt.World().Split(ctx, []int{0, 9, 0, -1, 0, 9, 0}[me], []int{5, 0, -5, 0, 5, 0, 1}[me])
		require.NoError(t, err)
		if me == 3 {
			require.Nil(t, team)
			return
		}
		want := [][]int{{2, 6, 0, 4}, {1, 5}}[me%2]
		require.Equal(t, want, team.Ranks())
		require.Equal(t, me, want[team.Rank()])
		rank, member := team.RankOf(want[1])
		require.True(t, member)
		require.Equal(t, 1, rank)
		_, member = team.RankOf(3)
		require.False(t, member)

		got := make([]int, team.Size())
		require.NoError(t, gex.AllGather(ctx, team, got, []int{me}))
		require.Equal(t, want, got)

		pair, err := team.Split(ctx, team.Rank()/2, 0)
		require.NoError(t, err)
		require.NoError(t, team.Free())
		require.Equal(t, want[team.Rank()&^1:][:2], pair.Ranks())
		requireTeamWorks(t, ctx, pair)
	})
}

// Rows, columns and two copies of the world run at once, while a handler is stuck
// and messages wait behind it.
func TestTeamsRunSideBySide(t *testing.T) {
	everywhere(t, 4, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		release, handled := make(chan struct{}), 0
		stuck := gex.Handle(rt, "stuck", func(ctx context.Context, _ gex.Message[int]) error {
			select {
			case <-release:
			case <-ctx.Done():
			}
			handled++
			return nil
		})
		join(t, ctx, rt)
		me := rt.Rank()
		for range 100 {
			require.NoError(t, stuck.Send(ctx, (me+1)%4, 0, nil))
		}
		var wg sync.WaitGroup
		for i, ranks := range [][]int{{me &^ 1, me | 1}, {me | 2, me &^ 2}, {3, 2, 1, 0}, {3, 2, 1, 0}} {
			team, err := rt.NewTeam(ranks)
			require.NoError(t, err)
			wg.Go(func() {
				random := rand.New(rand.NewPCG(2, uint64(i)))
				for kind := range collectiveKinds {
					randomCollective(t, ctx, team, random, kind)
				}
			})
		}
		wg.Wait()
		close(release)
		require.NoError(t, rt.Quiesce(ctx))
		require.Equal(t, 100, handled)
	})
}

func TestStartedCollectivesKeepTheirOrder(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		started := make(chan struct{})
		run(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			join(t, ctx, rt)
			world := rt.World()
			var ev gex.Event
			sums := make([]int, 20)
			if rt.Rank() == 0 {
				<-started // so Start has not waited for us
			}
			for i := range sums {
				add := func(ctx context.Context) error {
					return gex.AllReduce(ctx, world, sums[i:i+1], []int{i}, gex.Sum[int]())
				}
				if rt.Rank() == 0 {
					require.NoError(t, add(ctx))
				} else {
					world.Start(ctx, add, ev.Local())
				}
			}
			if rt.Rank() == 1 {
				close(started)
			}
			require.NoError(t, world.Barrier(ctx))
			require.NoError(t, ev.Wait(ctx))
			for i, sum := range sums {
				require.Equal(t, 3*i, sum)
			}
		})
	})
}

func TestStartLosesNoError(t *testing.T) {
	run(t, 1, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		world, mine := rt.World(), errors.New("mine")
		var ev gex.Event
		world.Start(ctx, func(context.Context) error { panic("no") }, ev.Remote())
		require.ErrorIs(t, ev.Wait(ctx), gex.ErrPanic)

		release := make(chan struct{})
		world.Start(ctx, func(context.Context) error { <-release; return mine })
		world.Start(ended(), world.Barrier, ev.Local())
		require.ErrorIs(t, ev.Wait(ctx), context.Canceled)
		close(release)
		require.ErrorIs(t, rt.Quiesce(ctx), mine)
	})
}

func TestHandlerCannotCallACollectiveButCanStartOne(t *testing.T) {
	run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var refusal error
		var ev gex.Event
		h := gex.Handle(rt, "barrier", func(ctx context.Context, _ gex.Message[int]) error {
			refusal = rt.Barrier(context.Background())
			rt.World().Start(ctx, rt.Barrier, ev.Local())
			return nil
		})
		join(t, ctx, rt)
		require.NoError(t, h.Send(ctx, 1-rt.Rank(), 0, nil))
		require.NoError(t, rt.Quiesce(ctx))
		require.ErrorIs(t, refusal, gex.ErrWouldDeadlock)
		require.NoError(t, ev.Wait(ctx))
	})
}

func TestSmallCollectivesDoNotAllocate(t *testing.T) {
	if race.Enabled {
		t.Skip("under the race detector, pools drop what they are given")
	}
	run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		const rounds = 2000
		v := make([]float64, 1)
		var before, after runtime.MemStats
		for i := range 2 * rounds {
			if i == rounds {
				runtime.ReadMemStats(&before)
			}
			if err := errors.Join(rt.Barrier(ctx), gex.AllReduce(ctx, rt.World(), v, v, gex.Sum[float64]())); err != nil {
				require.NoError(t, err)
			}
		}
		runtime.ReadMemStats(&after)
		require.Less(t, after.Mallocs-before.Mallocs, uint64(rounds/2))
	}, gextest.Transport("auto"))
}

// The delays straddle the moments at which a waiter stops watching and falls
// asleep, and the lengths the most that a mailbox takes.
func TestSmallCollectivesLoseNoWakeUp(t *testing.T) {
	for _, size := range []int{2, 3} {
		run(t, size, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			join(t, ctx, rt)
			random := rand.New(rand.NewPCG(3, uint64(rt.Rank())))
			for i := range scale(600, 20_000) {
				for start, delay := time.Now(), time.Duration(random.IntN(1<<random.IntN(19))); time.Since(start) < delay; {
					continue
				}
				v := slices.Repeat([]int{i}, i%6)
				require.NoError(t, gex.AllReduce(ctx, rt.World(), v, v, gex.Sum[int]()))
				require.True(t, slices.Equal(slices.Repeat([]int{i * size}, i%6), v))
			}
		})
	}
}

// Otherwise what is queued behind it would meet the others' calls in its place.
func TestAStartedCollectiveThatIsCancelledBreaksTheTeam(t *testing.T) {
	for _, queued := range []bool{false, true} {
		run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			join(t, ctx, rt)
			world := rt.World()
			sum := func(ctx context.Context) error {
				return gex.AllReduce(ctx, world, []int{0}, []int{1}, gex.Sum[int]())
			}
			if rt.Rank() == 1 {
				wantError(t, sum(ctx), gex.ErrTeamBroken, context.Canceled)
				return
			}
			var first, second gex.Event
			turn := newGate()
			if queued {
				world.Start(ctx, turn.wait)
			}
			world.Start(ended(), sum, first.Local())
			world.Start(ctx, sum, second.Local())
			wantError(t, first.Wait(ctx), context.Canceled)
			turn.open()
			wantError(t, second.Wait(ctx), gex.ErrTeamBroken)
		}, withoutHeartbeats)
	}
}
