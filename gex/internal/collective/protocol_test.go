package collective

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex/internal/collective/schedule"
	"github.com/activemsg/activemsg/internal/errs"
)

// These tests run the protocol in virtual time. Package gextest has the ones
// that run it over real links.

func inJob(t *testing.T, size int, f func(t *testing.T, j *mockJob)) {
	synctest.Test(t, func(t *testing.T) { f(t, newMockJob(t, size, slog.New(slog.DiscardHandler))) })
}

func TestRecordsMayOvertake(t *testing.T) {
	for _, size := range []int{2, 5, 8} {
		inJob(t, size, func(t *testing.T, j *mockJob) {
			require.NoError(t, errors.Join(j.run(func(r int, team *Team) error {
				for _, n := range []int{1, 1, 1, 600, 601, 2, 9000, 40000, 1} {
					v := slices.Repeat([]int{r + n}, n)
					if err := AllReduce(t.Context(), team, v, v, Sum[int]{}); err != nil {
						return err
					}
					assert.True(t, slices.Equal(slices.Repeat([]int{size*n + size*(size-1)/2}, n), v))
				}
				return nil
			})...))
		})
	}
}

// From 513 members on, the lengths of the parts no longer fit in the opening exchange.
func TestScatterVaryingOnALargeTeam(t *testing.T) {
	const size, root = maxBody/8 + 1, 7
	parts := make([][]int, size)
	for r := range parts {
		parts[r] = slices.Repeat([]int{r}, 1+r%3)
	}
	inJob(t, size, func(t *testing.T, j *mockJob) {
		got := make([][]int, size)
		require.NoError(t, errors.Join(j.run(func(r int, team *Team) (err error) {
			got[r], err = ScatterVarying(t.Context(), team, parts, root)
			return err
		})...))
		assert.True(t, slices.EqualFunc(parts, got, slices.Equal), "the first member got %v", got[0])
	})
}

// A direct opening combines in the tree's order too, and explains a mismatch.
func TestDirectOpeningAgreesWithTheTree(t *testing.T) {
	skewed := Custom[uint64](func(left, right uint64) uint64 { return left*left + 3*right })
	for size := 3; size <= schedule.MaxDirect; size++ {
		inJob(t, size, func(t *testing.T, j *mockJob) {
			direct := j.team(1)
			for _, team := range direct {
				team.OpenDirectly()
			}
			require.NoError(t, errors.Join(j.run(func(r int, tree *Team) (err error) {
				var sums, lists [2][]uint64
				for i, team := range []*Team{tree, direct[r]} {
					sums[i], lists[i] = slices.Repeat([]uint64{uint64(r + 2)}, maxBody/8), make([]uint64, size)
					err = errors.Join(err, AllGather(t.Context(), team, lists[i], sums[i][:1]), AllReduce(t.Context(), team, sums[i], sums[i], skewed))
				}
				assert.Equal(t, sums[0], sums[1])
				assert.Equal(t, lists[0], lists[1])
				mismatch := Broadcast(t.Context(), direct[r], make([]byte, 1+r/(size-1)), 0)
				assert.ErrorContains(t, mismatch, fmt.Sprintf("but rank %d called", size-1))
				return errors.Join(err, direct[r].Barrier(t.Context()))
			})...))
		})
	}
}

func TestSmallCollectivesAreTheExchangeAlone(t *testing.T) {
	inJob(t, 2, func(t *testing.T, j *mockJob) {
		require.NoError(t, errors.Join(j.run(func(_ int, team *Team) error {
			v := []float64{1}
			return errors.Join(team.Barrier(t.Context()), AllReduce(t.Context(), team, v, v, Max[float64]{}))
		})...))
		assert.Equal(t, 4, j.posted)
	})
}

func TestDeadlineTellsLateFromSilentAndIsKept(t *testing.T) {
	inJob(t, 11, func(t *testing.T, j *mockJob) {
		j.paused[2] = true
		start := time.Now()
		for r, err := range j.run(func(r int, team *Team) error {
			if r == 2 || r == 5 || r == 9 {
				return nil
			}
			if r == 7 { // late, but in time
				time.Sleep(59 * time.Second)
			}
			ctx, cancel := context.WithDeadline(t.Context(), start.Add(time.Minute))
			defer cancel()
			return team.Barrier(ctx)
		}) {
			if r != 2 && r != 5 && r != 9 {
				absent, ok := errors.AsType[*errs.AbsentError](err)
				require.True(t, ok, err)
				assert.Equal(t, &errs.AbsentError{Late: []int{5, 9}, Silent: []int{2}}, absent)
			}
		}
		assert.Equal(t, time.Minute, time.Since(start))

		time.Sleep(time.Millisecond)
		err := j.world[5].Barrier(t.Context())
		assert.ErrorIs(t, err, errs.ErrTeamBroken)
		assert.ErrorContains(t, err, "ranks 5, 9 never arrived and rank 2 did not answer")
	})
}

func TestGivingUpSparesTheCollectiveBefore(t *testing.T) {
	inJob(t, 2, func(t *testing.T, j *mockJob) {
		team := j.world[0]
		require.NoError(t, j.nodes[0].Receive(1, j.world[1].brokenRecord(2, context.Canceled)))
		require.NoError(t, errors.Join(j.run(func(_ int, team *Team) error { return team.Barrier(t.Context()) })...))
		assert.ErrorIs(t, team.Barrier(t.Context()), errs.ErrTeamBroken)
	})
}

func TestOrderlyDeparture(t *testing.T) {
	t.Run("after its part", func(t *testing.T) {
		inJob(t, 8, func(t *testing.T, j *mockJob) {
			require.NoError(t, errors.Join(j.run(func(r int, team *Team) error {
				err := team.Barrier(t.Context())
				for other, n := range j.nodes {
					if r == 0 && other > 0 && !slices.Contains([]int{1, 2, 4}, other) { // nothing of ours is on its way there
						n.PeerDown(0, errs.ErrDeparted, true)
					}
				}
				return err
			})...))
		})
	})
	t.Run("before it", func(t *testing.T) {
		inJob(t, 8, func(t *testing.T, j *mockJob) {
			time.AfterFunc(time.Second, func() {
				for _, n := range j.nodes[1:] {
					n.PeerDown(0, errs.ErrDeparted, true)
				}
			})
			for _, err := range j.run(func(r int, team *Team) error {
				if r == 0 {
					return nil
				}
				if r == 1 || r == 2 || r == 4 { // its neighbours come later
					time.Sleep(2 * time.Second)
				}
				return team.Barrier(t.Context())
			})[1:] {
				down, ok := errors.AsType[*errs.PeerError](err)
				require.True(t, ok, err)
				assert.Equal(t, 0, down.Rank)
				assert.ErrorIs(t, err, errs.ErrDeparted)
			}
		})
	})
}

func TestBarrierAgainstCloseOrFreeIsAnError(t *testing.T) {
	for _, instead := range []string{"called Close", "freed the team"} {
		inJob(t, 6, func(t *testing.T, j *mockJob) {
			closing := j.team(1)
			require.NoError(t, errors.Join(j.run(func(r int, team *Team) error {
				if r != 3 {
					err := team.Barrier(t.Context())
					assert.ErrorIs(t, err, errs.ErrMismatch)
					assert.ErrorContains(t, err, "called Barrier, but rank 3 "+instead)
				} else if instead != "called Close" {
					assert.NoError(t, team.Free())
				}
				return closing[r].Tally(t.Context(), OpClose, nil)
			})...))
		})
	}
}

func TestBarrierAgainstQuiesceIsExplained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		j := newMockJob(t, 2, slog.New(slog.NewTextHandler(&log, nil)))
		quiescing := j.team(1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		results := j.run(func(r int, team *Team) error {
			if r == 0 {
				return team.Barrier(ctx)
			}
			return quiescing[r].Tally(ctx, OpQuiesce, nil)
		})
		assert.ErrorContains(t, results[0], "rank 1 never arrived (in Quiesce: rank 1)")
		assert.ErrorContains(t, results[1], "rank 0 never arrived")
		assert.Equal(t, 1, bytes.Count(log.Bytes(), []byte("waits for a rank that is in Quiesce")))
	})
}

func TestTallyOutlivesADeadline(t *testing.T) {
	inJob(t, 5, func(t *testing.T, j *mockJob) {
		require.NoError(t, errors.Join(j.run(func(r int, team *Team) error {
			counts := []uint64{1}
			if r == 4 {
				time.Sleep(time.Minute)
				assert.NoError(t, team.Tally(t.Context(), OpQuiesce, counts))
				assert.Equal(t, uint64(5), counts[0])
			}
			for tries := 0; r != 4 && tries < 2; tries++ {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				err := team.Tally(ctx, OpQuiesce, counts)
				cancel()
				assert.ErrorContains(t, err, "4 never arrived")
				assert.NotErrorIs(t, err, errs.ErrTeamBroken)
			}
			if r != 4 {
				counts[0] = 7 // too late for this round
				assert.NoError(t, team.Tally(t.Context(), OpClose, counts))
				assert.Equal(t, uint64(5), counts[0])
			}
			counts[0] = 10
			err := team.Tally(t.Context(), OpClose, counts)
			assert.Equal(t, uint64(50), counts[0])
			return err
		})...))
	})
}

// The first call ends while its question is under way, and the answer comes before the second.
func TestASuspendedTallyStillTellsLateFromSilent(t *testing.T) {
	inJob(t, 2, func(t *testing.T, j *mockJob) {
		team := j.team(1)[0]
		tally := func(timeout time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			return team.Tally(ctx, OpQuiesce, nil)
		}
		require.ErrorIs(t, tally(time.Millisecond+time.Nanosecond), context.DeadlineExceeded)
		time.Sleep(time.Millisecond / 2)
		require.ErrorContains(t, tally(time.Second), "1 never arrived")
	})
}

func TestASuspendedTallyFinishesThoughAMemberHasSinceDied(t *testing.T) {
	inJob(t, 2, func(t *testing.T, j *mockJob) {
		teams, counts := j.team(1), []uint64{1}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, teams[0].Tally(ctx, OpQuiesce, counts), context.DeadlineExceeded)
		require.NoError(t, teams[1].Tally(t.Context(), OpQuiesce, []uint64{2}))
		time.Sleep(time.Second) // its record arrives
		teams[0].node.PeerDown(1, errs.ErrAborted, false)
		require.NoError(t, teams[0].Tally(t.Context(), OpQuiesce, counts))
		require.Equal(t, uint64(3), counts[0])
		require.ErrorIs(t, teams[0].Tally(t.Context(), OpQuiesce, counts), errs.ErrAborted)
	})
}

func TestPanickingOperatorFailsTheOthers(t *testing.T) {
	inJob(t, 4, func(t *testing.T, j *mockJob) {
		results := j.run(func(r int, team *Team) error {
			v := []int{r}
			if r == 0 {
				assert.Panics(t, func() { _ = AllReduce(t.Context(), team, v, v, Custom[int](func(int, int) int { panic("no") })) })
				return nil
			}
			return AllReduce(t.Context(), team, v, v, Custom[int](func(a, _ int) int { return a }))
		})
		assert.ErrorContains(t, results[2], "rank 0 gave up: its operator panicked")
	})
}

func TestRecordsForUnmadeTeamsAreBounded(t *testing.T) {
	inJob(t, 2, func(t *testing.T, j *mockJob) {
		for id := range uint64(maxEarly) {
			require.NoError(t, j.nodes[0].Receive(1, startRecord(nil, kindOpening, 0, 1+id, 1, 0)))
		}
		assert.ErrorIs(t, j.nodes[0].Receive(1, startRecord(nil, kindOpening, 0, 1+maxEarly, 1, 0)), errs.ErrMismatch)
	})
}

func TestSnapshot(t *testing.T) {
	inJob(t, 2, func(t *testing.T, j *mockJob) {
		go func() { _ = j.world[0].Barrier(t.Context()) }()
		synctest.Wait()
		assert.Equal(t, []Status{{Name: "the team of ranks 0, 1", Members: []int{0, 1}, Number: 1, Op: OpBarrier, Running: true}}, j.nodes[0].Snapshot())
		assert.Zero(t, j.nodes[1].Snapshot()[0].Number)
		require.NoError(t, j.world[1].Barrier(t.Context()))
	})
}

// FuzzReceive feeds a rank that is in a collective with records from its peer.
// Whatever they are, it must not panic or outlast its deadline.
func FuzzReceive(f *testing.F) {
	for op := range uint8(4) {
		for k := kindOpening; k <= kindBroken; k++ {
			first := append(startRecord(nil, kindOpening, op%2, 0, 1, 0), make([]byte, 8)...)
			second := append(startRecord(nil, k, 1, 0, 1, 1), make([]byte, 16)...)
			first[1], second[1] = 1, 1
			f.Add(op, []byte(first), []byte(second))
		}
	}
	f.Fuzz(func(t *testing.T, op uint8, first, second []byte) {
		inJob(t, 2, func(t *testing.T, j *mockJob) {
			j.paused[1] = true
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			var c call
			v := make([]int64, []int{1, 1, 1000, 1000}[op%4])
			set(&c, []Op{OpAllReduce, OpScan}[op/4%2], len(v), 0, v, v)
			c.operator = Sum[int64]{}
			if len(first) >= headerSize { // give it the signature, which it could never guess
				first = append(startRecord(nil, kind(first[0]), first[2], 0, 1, c.signature(c.elem.examine().layout)), first[headerSize:]...)
				first[1] = 1
			}
			time.AfterFunc(time.Millisecond, func() {
				_ = j.nodes[0].Receive(1, first)
				_ = j.nodes[0].Receive(1, second)
			})
			start := time.Now()
			_ = j.world[0].run(ctx, &c)
			assert.LessOrEqual(t, time.Since(start), time.Second)
		})
	})
}
