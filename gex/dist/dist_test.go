package dist_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/dist"
	"github.com/activemsg/activemsg/gex/gextest"
)

// onTeam runs f on each transport, for a team of three that is the ranks 3, 1 and 0 of a job.
func onTeam(t *testing.T, limits gex.Limits, f func(t *testing.T, ctx context.Context, team *gex.Team)) {
	gextest.EachTransport(t, func(t *testing.T, transport gextest.Option) {
		gextest.Run(t, 4, func(ctx context.Context, rt *gex.Runtime) error {
			if err := rt.Join(ctx); err != nil || rt.Rank() == 2 {
				return err
			}
			team, err := rt.NewTeam([]int{3, 1, 0})
			if err == nil {
				f(t, ctx, team)
			}
			return err
		}, transport, gextest.Config(gex.Config{Limits: limits, Logger: slog.New(slog.DiscardHandler)}))
	})
}

func TestArray(t *testing.T) {
	onTeam(t, gex.Limits{}, func(t *testing.T, ctx context.Context, team *gex.Team) {
		for _, length := range []int{0, 1, 4, 9, 10_000} {
			a, err := dist.NewArray[float32](ctx, team, length)
			require.NoError(t, err)
			indices, values, got := make([]int, length), make([]float32, length), make([]float32, length)
			for i := range indices {
				indices[i], values[i] = length-1-i, float32(length-1-i)
			}
			require.NoError(t, errors.Join(a.Set(ctx, indices, values), a.Sync(ctx), a.Add(ctx, indices, values), a.Sync(ctx), a.Gather(ctx, indices, got)))
			for i := range values {
				values[i] *= 4
			}
			assert.Equal(t, values, got)
			first, block := a.Local()
			for i, v := range block {
				if v != float32(4*(first+i)) || a.Owner(first+i) != team.Runtime().Rank() {
					t.Fatalf("element %d of %d is %v, on rank %d", first+i, length, v, a.Owner(first+i))
				}
			}
			total, err := gex.AllReduceValue(ctx, team, len(block), gex.Sum[int]())
			require.NoError(t, errors.Join(err, a.Free(ctx)))
			assert.Equal(t, a.Len(), total)
			assert.Equal(t, -1, a.Owner(length))
		}
	})
}

func TestABadIndexLosesNoOtherElement(t *testing.T) {
	onTeam(t, gex.Limits{}, func(t *testing.T, ctx context.Context, team *gex.Team) {
		a, err := dist.NewArray[int8](ctx, team, 5)
		require.NoError(t, err)
		indices, got := []int{0, 5, -1, 4}, []int8{9, 9, 9, 9}
		require.ErrorIs(t, a.Add(ctx, indices, []int8{-1, 1, 1, 2}), gex.ErrOutOfRange)
		require.ErrorIs(t, a.Set(ctx, indices, got[:1]), gex.ErrInvalid)
		require.NoError(t, a.Sync(ctx))
		require.ErrorIs(t, a.Gather(ctx, indices, got), gex.ErrOutOfRange)
		assert.Equal(t, []int8{-3, 9, 9, 6}, got)
	})
}

func TestAWriterThatHasSentDoesNotPassOnErrNotSent(t *testing.T) {
	onTeam(t, gex.Limits{}, func(t *testing.T, ctx context.Context, team *gex.Team) {
		c, err := dist.NewCounter[int32](ctx, team)
		require.NoError(t, err)
		err = c.Add(ctx, func(a *dist.Adder[int32]) error {
			a.Add(1, 1)
			return errors.Join(gex.ErrNotSent, gex.ErrUnknownRank) // as from another send
		})
		require.ErrorIs(t, err, gex.ErrUnknownRank)
		assert.NotErrorIs(t, err, gex.ErrNotSent, "a retry would count the key twice")
	})
}

func errorOf[T any](_ T, err error) error { return err }

func TestBadContainersAreRefused(t *testing.T) {
	onTeam(t, gex.Limits{}, func(t *testing.T, ctx context.Context, team *gex.Team) {
		for i, err := range []error{
			errorOf(dist.NewArray[*int](ctx, team, 1)),
			errorOf(dist.NewArray[[505]byte](ctx, team, 1)),
			errorOf(dist.NewArray[int](ctx, team, -1)),
			errorOf(dist.NewArray[int](ctx, team, math.MaxInt)),
			errorOf(dist.NewArray[int](ctx, nil, 1)),
			errorOf(dist.NewMap[float64, int](ctx, team)),
			errorOf(dist.NewMap[int, []byte](ctx, team)),
			errorOf(dist.NewCounter[*int](ctx, team)),
			errorOf(dist.NewWorklist[string](ctx, team, nil)),
		} {
			assert.ErrorIs(t, err, gex.ErrInvalid, "case %d", i)
		}
		assert.ErrorIs(t, errorOf(dist.NewArray[int](ctx, team, team.Rank()/2)), gex.ErrMismatch)
		largest, err := dist.NewArray[[504]byte](ctx, team, 1)
		require.NoError(t, err)
		assert.NoError(t, largest.Set(ctx, []int{0}, make([][504]byte, 1)))
		assert.ErrorIs(t, largest.Add(ctx, nil, nil), gex.ErrInvalid)
	})
}

func TestAFreedContainerRefusesEveryCall(t *testing.T) {
	onTeam(t, gex.Limits{}, func(t *testing.T, ctx context.Context, team *gex.Team) {
		a, err1 := dist.NewArray[int](ctx, team, 1)
		m, err2 := dist.NewMap[int, int](ctx, team)
		c, err3 := dist.NewCounter[int](ctx, team)
		l, err4 := dist.NewWorklist[int](ctx, team, nil)
		require.NoError(t, errors.Join(err1, err2, err3, err4))
		require.NoError(t, errors.Join(a.Free(ctx), m.Free(ctx), c.Free(ctx), l.Free(ctx)))
		one := []int{0}
		for i, err := range []error{
			a.Set(ctx, one, one), a.Add(ctx, one, one), a.Gather(ctx, one, one), a.Sync(ctx), a.Free(ctx),
			m.Insert(ctx, nil), m.Lookup(ctx, one, one, nil), errorOf(m.Local(ctx)),
			c.Add(ctx, nil), errorOf(c.Local(ctx)), errorOf(c.Top(ctx, 1, 0)),
			l.Add(ctx, nil), l.Run(ctx, nil),
		} {
			assert.ErrorIs(t, err, gex.ErrInvalid, "case %d", i)
			assert.ErrorContains(t, err, "freed", "case %d", i)
		}
	})
}

func TestMap(t *testing.T) {
	onTeam(t, gex.Limits{}, func(t *testing.T, ctx context.Context, team *gex.Team) {
		m, err := dist.NewMap[string, string](ctx, team)
		require.NoError(t, err)
		keys, want := []string{"", strings.Repeat("long", 30_000)}, []string{"empty", ""}
		for i := range 17_000 {
			keys, want = append(keys, fmt.Sprint(i)), append(want, fmt.Sprint(-i))
		}
		require.NoError(t, m.Insert(ctx, func(w *dist.Writer[string, string]) error {
			for i := team.Rank(); i < len(keys); i += team.Size() {
				w.Add(keys[i], "replaced")
				w.Add(keys[i], want[i])
			}
			return nil
		}))
		got, found := make([]string, len(keys)+1), make([]bool, len(keys)+1)
		require.NoError(t, errors.Join(m.Sync(ctx), m.Lookup(ctx, append(keys, "absent"), got, found)))
		assert.Equal(t, append(want, ""), got)
		assert.Equal(t, len(keys), slices.Index(found, false))
		local, err := m.Local(ctx)
		require.NoError(t, err)
		assert.InDelta(t, len(keys)/3, len(local), 500)
		for key := range local {
			if m.Owner(key) != team.Runtime().Rank() {
				t.Fatalf("%.20q is not with its owner", key)
			}
		}
	})
}

func TestSyncWaitsForVisitsThatVisitsMake(t *testing.T) {
	type key struct {
		Odd  bool
		Step int64
	}
	const steps = 50
	onTeam(t, gex.Limits{}, func(t *testing.T, ctx context.Context, team *gex.Team) {
		m, err := dist.NewMap[key, int](ctx, team)
		require.NoError(t, err)
		var hop *dist.Visitor[key, int]
		hop, err = dist.NewVisitor(ctx, m, func(ctx context.Context, local map[key]int, k key, amount int) error {
			if local[k] += amount; k.Step == -steps {
				return nil
			}
			return hop.Visit(ctx, func(w *dist.Writer[key, int]) error { w.Add(key{!k.Odd, k.Step - 1}, amount); return nil })
		})
		require.NoError(t, errors.Join(err, m.Sync(ctx))) // every member has set hop
		require.NoError(t, hop.Visit(ctx, func(w *dist.Writer[key, int]) error { w.Add(key{}, 2); return nil }))
		last := []int{0}
		require.NoError(t, errors.Join(m.Sync(ctx), m.Lookup(ctx, []key{{false, -steps}}, last, nil)))
		assert.Equal(t, 6, last[0])
	})
}

func TestAVisitThatPanicsLosesNoOther(t *testing.T) {
	gextest.Run(t, 1, func(ctx context.Context, rt *gex.Runtime) error {
		require.NoError(t, rt.Join(ctx))
		m, err := dist.NewMap[int, int](ctx, rt.World())
		require.NoError(t, err)
		divide, err := dist.NewVisitor(ctx, m, func(_ context.Context, local map[int]int, key, n int) error {
			local[key] = n / key
			return nil
		})
		require.NoError(t, err)
		require.NoError(t, divide.Visit(ctx, func(w *dist.Writer[int, int]) error { w.Add(1, 6); w.Add(0, 6); w.Add(2, 6); return nil }))
		assert.ErrorIs(t, m.Sync(ctx), gex.ErrPanic)
		assert.NoError(t, m.Sync(ctx))
		assert.ErrorIs(t, rt.Quiesce(ctx), gex.ErrPanic)
		local, err := m.Local(ctx)
		assert.Equal(t, map[int]int{1: 6, 2: 3}, local)
		return err
	}, gextest.Config(gex.Config{Logger: slog.New(slog.DiscardHandler)}))
}

func TestAnAcceptThatPanicsLosesNoOtherItem(t *testing.T) {
	gextest.Run(t, 1, func(ctx context.Context, rt *gex.Runtime) error {
		require.NoError(t, rt.Join(ctx))
		work, err := dist.NewWorklist(ctx, rt.World(), func(n int) bool { return 6/n > 0 })
		require.NoError(t, err)
		require.NoError(t, work.Add(ctx, func(w *gex.Writer[int]) error { w.AddSlice(0, []int{1, 0, 2}); return nil }))
		var expanded []int
		expand := func(_ *gex.Writer[int], n int) error { expanded = append(expanded, n); return nil }
		assert.ErrorIs(t, work.Run(ctx, expand), gex.ErrPanic)
		assert.NoError(t, work.Run(ctx, expand))
		assert.Equal(t, []int{1, 2}, expanded)
		return nil
	})
}

func TestCounter(t *testing.T) {
	const keys = 40_000 // more than an adder combines
	onTeam(t, gex.Limits{}, func(t *testing.T, ctx context.Context, team *gex.Team) {
		c, err := dist.NewCounter[int32](ctx, team)
		require.NoError(t, err)
		require.NoError(t, c.Add(ctx, func(a *dist.Adder[int32]) error {
			for key := range int32(keys) {
				a.Add(key-5, 1)
				a.Add(77, 1)
			}
			a.Add(-5, -2)
			return nil
		}))
		top, err := c.Top(ctx, 3, 1)
		require.NoError(t, err)
		all, err := c.Top(ctx, math.MaxInt, 1)
		require.NoError(t, err)
		if team.Rank() != 1 {
			assert.Empty(t, top)
			return
		}
		assert.Equal(t, []dist.Count[int32]{{Key: 77, N: 3*keys + 3}, {Key: -4, N: 3}, {Key: -3, N: 3}}, top)
		assert.Equal(t, []dist.Count[int32]{{Key: -5, N: -3}}, all[keys-1:])
	})
}

// Each round's items are many times what handlers may send without credit.
func TestAWorklistCannotOverflow(t *testing.T) {
	const fanOut, depth = 30, 3
	onTeam(t, gex.Limits{Window: 4 << 10, BufferSize: 1 << 10, MaxOverflow: 1 << 10}, func(t *testing.T, ctx context.Context, team *gex.Team) {
		l, err := dist.NewWorklist(ctx, team, func(level int) bool { return level <= depth })
		require.NoError(t, err)
		ranks := team.Ranks()
		require.NoError(t, l.Add(ctx, func(w *gex.Writer[int]) error { w.AddSlice(ranks[team.Rank()], []int{0, depth + 1}); return nil }))
		var levels []int
		require.NoError(t, l.Run(ctx, func(w *gex.Writer[int], level int) error {
			levels = append(levels, level)
			for i := 0; i < fanOut && level < depth; i++ {
				w.Add(ranks[i%3], level+1)
			}
			return nil
		}))
		assert.Equal(t, 1+30+900+27_000, len(levels))
		assert.True(t, slices.IsSorted(levels), "breadth first")
	})
}

func TestALargeRoundIsExpandedInOrderAndOnceThoughARunFails(t *testing.T) {
	const n = 5000
	onTeam(t, gex.Limits{}, func(t *testing.T, ctx context.Context, team *gex.Team) {
		l, err := dist.NewWorklist[int](ctx, team, nil)
		require.NoError(t, err)
		next := team.Ranks()[(team.Rank()+1)%3]
		require.NoError(t, l.Add(ctx, func(w *gex.Writer[int]) error { w.AddSlice(next, rand.New(rand.NewPCG(1, 2)).Perm(n)); return nil }))
		done, obstacle := 0, errors.New("the program's own")
		expand := func(_ *gex.Writer[int], item int) error {
			if item != done {
				return fmt.Errorf("item %d came in the place of %d", item, done)
			}
			if item == n/2 && obstacle != nil {
				return obstacle
			}
			done++
			return nil
		}
		assert.ErrorIs(t, l.Run(ctx, expand), obstacle)
		obstacle = nil
		assert.NoError(t, l.Run(ctx, expand))
		assert.Equal(t, n, done)
	})
}

func TestAFailedRunKeepsItsItems(t *testing.T) {
	onTeam(t, gex.Limits{}, func(t *testing.T, ctx context.Context, team *gex.Team) {
		l, err := dist.NewWorklist[int](ctx, team, nil)
		require.NoError(t, err)
		me := team.Runtime().Rank()
		require.NoError(t, l.Add(ctx, func(w *gex.Writer[int]) error { w.AddSlice(me, []int{1, 2, 3}); return nil }))
		var done []int
		own := errors.New("the program's own")
		obstacle := own
		expand := func(w *gex.Writer[int], item int) error {
			if me == 1 && item == 2 && obstacle != nil {
				return obstacle
			}
			if done = append(done, item); item < 10 {
				w.Add(me, 10*item)
			}
			return nil
		}
		if err := l.Run(ctx, expand); me == 1 {
			assert.ErrorIs(t, err, own)
		} else {
			assert.ErrorIs(t, err, dist.ErrStopped)
		}
		obstacle = nil
		require.NoError(t, l.Run(ctx, expand))
		assert.ElementsMatch(t, []int{1, 2, 3, 10, 20, 30}, done)
	})
}

func TestAResumedRunIsStillBreadthFirst(t *testing.T) {
	onTeam(t, gex.Limits{}, func(t *testing.T, ctx context.Context, team *gex.Team) {
		l, err := dist.NewWorklist[int](ctx, team, nil)
		require.NoError(t, err)
		me := team.Runtime().Rank()
		require.NoError(t, l.Add(ctx, func(w *gex.Writer[int]) error { w.AddSlice(me, []int{0, 0}); return nil }))
		var levels []int
		obstacle := errors.New("the program's own")
		expand := func(w *gex.Writer[int], level int) error {
			if me == 1 && len(levels) == 1 && obstacle != nil {
				return obstacle
			}
			if levels = append(levels, level); level < 2 {
				w.Add(0, level+1)
				w.Add(1, level+1)
			}
			return nil
		}
		require.Error(t, l.Run(ctx, expand))
		obstacle = nil
		require.NoError(t, l.Run(ctx, expand))
		assert.True(t, slices.IsSorted(levels), "levels %v", levels)
		assert.Len(t, levels, map[int]int{0: 20, 1: 20, 3: 2}[me])
	})
}

func TestLocalSeesTheCallersOwnUpdates(t *testing.T) {
	gextest.Run(t, 1, func(ctx context.Context, rt *gex.Runtime) error {
		require.NoError(t, rt.Join(ctx))
		m, err1 := dist.NewMap[int, int](ctx, rt.World())
		c, err2 := dist.NewCounter[int](ctx, rt.World())
		require.NoError(t, errors.Join(err1, err2))
		for i := range 100 {
			require.NoError(t, m.Insert(ctx, func(w *dist.Writer[int, int]) error { w.Add(0, i); return nil }))
			entries, err := m.Local(ctx)
			require.NoError(t, err)
			require.Equal(t, map[int]int{0: i}, entries)
			require.NoError(t, c.Add(ctx, func(a *dist.Adder[int]) error { a.Add(0, 1); return nil }))
			counts, err := c.Local(ctx)
			require.NoError(t, err)
			require.EqualValues(t, i+1, counts[0])
		}
		return rt.Endpoint("").Do(ctx, func() { assert.NoError(t, errors.Join(errorOf(m.Local(ctx)), errorOf(c.Local(ctx)))) })
	})
}

func TestAMembersDeathEndsARunAndLetsTheContainerBeFreed(t *testing.T) {
	gextest.EachTransport(t, func(t *testing.T, transport gextest.Option) {
		gextest.Run(t, 3, func(ctx context.Context, rt *gex.Runtime) error {
			defer rt.Abort(nil)
			require.NoError(t, rt.Join(ctx))
			l, err := dist.NewWorklist[int](ctx, rt.World(), nil)
			require.NoError(t, err)
			require.NoError(t, l.Add(ctx, func(w *gex.Writer[int]) error { w.Add(rt.Rank(), 0); return nil }))
			err = l.Run(ctx, func(w *gex.Writer[int], level int) error {
				if level == 3 && rt.Rank() == 1 {
					rt.Abort(nil)
				}
				for i := range 20 {
					w.Add(i%3, level+1)
				}
				return nil
			})
			if rt.Rank() == 1 {
				assert.Error(t, err)
			} else {
				assert.ErrorAs(t, err, new(*gex.PeerError))
			}
			assert.Error(t, l.Free(ctx))
			assert.ErrorIs(t, l.Sync(ctx), gex.ErrInvalid)
			assert.NoError(t, ctx.Err())
			return nil
		}, transport, gextest.MayFail(0, 1, 2), gextest.Config(gex.Config{Logger: slog.New(slog.DiscardHandler)}))
	})
}

func TestAnItemForARankOutsideTheTeamSaysSo(t *testing.T) {
	gextest.Run(t, 2, func(ctx context.Context, rt *gex.Runtime) error {
		require.NoError(t, rt.Join(ctx))
		alone, err := rt.NewTeam([]int{rt.Rank()})
		require.NoError(t, err)
		l, err := dist.NewWorklist[int](ctx, alone, nil)
		require.NoError(t, err)
		err = l.Add(ctx, func(w *gex.Writer[int]) error { w.Add(1-rt.Rank(), 7); return nil })
		assert.ErrorIs(t, err, gex.ErrNoHandler)
		assert.ErrorContains(t, err, "only to the team's members")
		return nil
	})
}
