package openjob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/internal/testport"
)

func TestEveryRankRestarts(t *testing.T) {
	eachTransport(t, func(j *job) {
		members := j.form(3)
		j.requireInTouch(members...)
		for _, rank := range []int{1, 0, 2, 0, 0} {
			before := members[rank].self()
			members[rank].crash()
			members[rank] = j.join(rank)
			require.Greater(j, members[rank].Incarnation(), before.Incarnation)
			j.requireInTouch(members...)
			for _, m := range members {
				assert.Equal(j, members[rank].View().Members, m.View().Members)
				assert.Equal(j, members[rank].View().Number, m.View().Number)
			}
		}
	})
}

// The budget gives a writer one whole buffer, which suits only the job's first size.
func TestWritersKeepBatchingInAJobThatHasGrown(t *testing.T) {
	j := newJob(t, "unix")
	j.config.Limits = gex.Limits{BufferSize: 16 << 10, BufferBudget: 64 << 10}
	var first *gex.BatchHandler[int]
	var batches atomic.Int64
	j.setUp = func(m *member) {
		first = cmp.Or(first, gex.HandleBatch(m.Runtime, "items", func(context.Context, int, []int) error { batches.Add(1); return nil }))
	}
	members := j.form(1)
	write := func() {
		var handled gex.Event
		require.NoError(t, first.Write(j.ctx, func(w *gex.Writer[int]) error {
			for i := range 100 {
				w.Add(i%len(members), i)
			}
			return nil
		}, handled.Remote()))
		require.NoError(t, handled.Wait(j.ctx))
		require.EqualValues(t, len(members), batches.Swap(0))
	}
	write()
	members = append(members, j.join(1), j.join(2))
	j.awaitView(members[0], sized(3))
	write()
}

func TestAJobGrowsFromOneRank(t *testing.T) {
	eachTransport(t, func(j *job) {
		first := j.form(1)[0]
		fifth := j.join(4)
		assert.Equal(j, 5, first.Size())
		_, _, err := fifth.who.Call(j.ctx, 2, struct{}{}, nil)
		assert.ErrorIs(j, err, gex.ErrNotSent)
		assert.ErrorContains(j, err, "no member has this rank")

		unranked := make([]*member, 3)
		j.together(3, func(i int) (err error) {
			unranked[i], err = j.tryJoin(j.configOf(-1))
			return err
		})
		all := append(unranked, first, fifth)
		j.requireInTouch(all...)
		assert.Equal(j, []int{0, 1, 2, 3, 4}, j.regroup(all...)[0].Ranks())
		j.together(len(all), func(i int) error { return all[i].Close(j.ctx) })
	})
}

func TestViewsComeInOrderAndAlikeOnAll(t *testing.T) {
	eachTransport(t, func(j *job) {
		members := j.form(3)
		var followers []func() (gex.JobView, error, bool)
		for _, m := range members[:2] {
			next, stop := iter.Pull2(m.Views(j.ctx))
			defer stop()
			first, err, _ := next()
			require.NoError(j, err)
			require.Equal(j, gex.JobView{Number: 1, Members: []gex.Member{{Rank: 0, Incarnation: 1}, {Rank: 1, Incarnation: 1}, {Rank: 2, Incarnation: 1}}}, first)
			followers = append(followers, next)
		}
		fourth := j.join(3)
		members[2].crash()
		j.awaitView(fourth, sized(3))
		require.NoError(j, fourth.Leave(j.ctx))
		j.join(2)
		for _, next := range followers {
			for _, want := range []gex.JobView{
				{Number: 2, Members: []gex.Member{{Rank: 0, Incarnation: 1}, {Rank: 1, Incarnation: 1}, {Rank: 2, Incarnation: 1}, {Rank: 3, Incarnation: 2}}, Joined: []gex.Member{{Rank: 3, Incarnation: 2}}},
				{Number: 3, Members: []gex.Member{{Rank: 0, Incarnation: 1}, {Rank: 1, Incarnation: 1}, {Rank: 3, Incarnation: 2}}, Failed: []gex.Member{{Rank: 2, Incarnation: 1}}},
				{Number: 4, Members: []gex.Member{{Rank: 0, Incarnation: 1}, {Rank: 1, Incarnation: 1}}, Left: []gex.Member{{Rank: 3, Incarnation: 2}}},
				{Number: 5, Members: []gex.Member{{Rank: 0, Incarnation: 1}, {Rank: 1, Incarnation: 1}, {Rank: 2, Incarnation: 5}}, Joined: []gex.Member{{Rank: 2, Incarnation: 5}}},
			} {
				got, err, _ := next()
				require.NoError(j, err)
				require.Equal(j, want, got)
			}
		}
		assert.Equal(j, 4, members[0].Size())
	})
}

func TestATeamIsMadeOfIncarnations(t *testing.T) {
	eachTransport(t, func(j *job) {
		members := j.form(3)
		teams := j.regroup(members...)
		for _, rank := range []int{1, 0, 1} {
			old, err := members[rank].Alloc(64)
			require.NoError(j, err)
			survivor := (rank + 1) % 3
			require.NoError(j, members[survivor].Put(j.ctx, old.Ref(), make([]byte, 64)))
			members[rank].crash()
			members[rank] = j.join(rank)
			_, err = members[rank].Alloc(64)
			require.NoError(j, err)

			require.ErrorIs(j, members[survivor].Put(j.ctx, old.Ref(), make([]byte, 64)), gex.ErrStaleReference)
			require.ErrorIs(j, teams[survivor].Barrier(j.ctx), gex.ErrTeamBroken)
			require.ErrorIs(j, members[rank].Barrier(j.ctx), gex.ErrTeamBroken)
			require.ErrorContains(j, members[rank].Quiesce(j.ctx), "Regroup")

			teams = j.regroup(members...)
			j.together(3, func(i int) error {
				sums := slices.Repeat([]int64{int64(i + 1)}, 1<<14)
				err := gex.AllReduce(j.ctx, teams[i], sums, sums, gex.Sum[int64]())
				assert.Equal(j, int64(6), sums[len(sums)-1])
				return errors.Join(err, members[i].Quiesce(j.ctx))
			})
		}
		j.together(3, func(i int) error { return members[i].Close(j.ctx) })
	})
}

func TestRegroupOutlivesAMemberThatNeverCallsIt(t *testing.T) {
	eachTransport(t, func(j *job) {
		members := j.form(3)
		short, cancel := context.WithTimeout(j.ctx, 50*time.Millisecond)
		defer cancel()
		_, err := members[0].Regroup(short)
		require.ErrorIs(j, err, context.DeadlineExceeded)
		require.ErrorContains(j, err, "ranks 1")
		members[2].crash()
		for _, team := range j.regroup(members[:2]...) {
			assert.Equal(j, []int{0, 1}, team.Ranks())
		}
	})
}

func TestLeavingCutsNothingOff(t *testing.T) {
	eachTransport(t, func(j *job) {
		var handled, accepted atomic.Int64
		started, release := make(chan struct{}, 16), make(chan struct{})
		slow, notes, echo := map[int]*gex.Method[int64, int64]{}, map[int]*gex.Handler[int64]{}, map[int]*gex.StreamMethod{}
		var mu sync.Mutex
		j.setUp = func(m *member) {
			mu.Lock()
			defer mu.Unlock()
			slow[m.Rank()] = gex.HandleCall(m.Runtime, "slow", func(_ context.Context, msg gex.Message[int64]) (int64, []byte, error) {
				started <- struct{}{}
				<-release
				return msg.Header, make([]byte, 1<<20), nil
			}, gex.Concurrent())
			notes[m.Rank()] = gex.Handle(m.Runtime, "note", func(context.Context, gex.Message[int64]) error { handled.Add(1); return nil })
			echo[m.Rank()] = gex.HandleStream(m.Runtime, "echo", func(ctx context.Context, _ int, s *gex.Stream) error {
				got, err := s.Recv(ctx)
				return errors.Join(err, s.Send(ctx, got))
			})
		}
		members := j.form(3)
		downs := members[1].PeerDown(j.ctx)
		stream, err := echo[1].Open(j.ctx, 0)
		require.NoError(j, err)
		var callers, senders sync.WaitGroup
		for i := range int64(16) {
			callers.Go(func() {
				got, reply, err := slow[1].Call(j.ctx, 0, i, nil)
				assert.NoError(j, err)
				assert.Equal(j, [2]int64{i, 1 << 20}, [2]int64{got, int64(len(reply))})
			})
			<-started
		}
		for range 2 {
			senders.Go(func() {
				err := notes[2].Send(j.ctx, 0, 0, make([]byte, 1000))
				for ; err == nil; err = notes[2].Send(j.ctx, 0, 0, make([]byte, 1000)) {
					accepted.Add(1)
				}
				assert.ErrorIs(j, err, gex.ErrNotSent)
				assert.ErrorIs(j, err, gex.ErrDeparted)
			})
		}

		left := make(chan error, 1)
		go func() { left <- members[0].Leave(j.ctx) }()
		senders.Wait()
		j.awaitView(members[1], sized(2))
		_, _, err = members[1].who.Call(j.ctx, 0, struct{}{}, nil)
		require.ErrorIs(j, err, gex.ErrNotSent)
		close(release)
		callers.Wait()
		require.NoError(j, stream.Send(j.ctx, []byte("last")))
		got, err := stream.Recv(j.ctx)
		require.NoError(j, err)
		require.Equal(j, "last", string(got))
		_, err = stream.Recv(j.ctx)
		require.ErrorIs(j, err, io.EOF)
		require.NoError(j, <-left)
		assert.Equal(j, accepted.Load(), handled.Load())

		members[0] = j.join(0)
		j.requireInTouch(members...)
		assert.Empty(j, downs)
	})
}

func TestAllLeaveAtOnce(t *testing.T) {
	eachTransport(t, func(j *job) {
		members := j.form(5)
		j.together(5, func(i int) error { return members[i].Leave(j.ctx) })
	})
}

func TestTheLastMemberTakesTheOthersBack(t *testing.T) {
	eachTransport(t, func(j *job) {
		members := j.form(3)
		members[0].crash()
		members[1].crash()
		j.together(2, func(rank int) (err error) {
			members[rank], err = j.tryJoin(j.configOf(rank))
			return err
		})
		j.requireInTouch(members...)
		assert.Equal(j, uint64(1), members[2].Incarnation())
	})
}

func TestRefusals(t *testing.T) {
	eachTransport(t, func(j *job) {
		members := j.form(2)
		for _, c := range []struct {
			change func(*gex.Config)
			is     error
			text   string
		}{
			{func(c *gex.Config) { c.Secret = []byte("the secret of another job") }, gex.ErrAuth, "secret"},
			{func(c *gex.Config) { c.Rank = 0; c.Listen = testport.Reserve(j.T) }, gex.ErrConfig, "rank 0 is taken"},
			{func(c *gex.Config) { c.Rank = 1 }, gex.ErrConfig, "rank 1 is taken"},
			{func(c *gex.Config) { c.Size = 3 }, gex.ErrMismatch, "formed with 2 ranks"},
			{func(c *gex.Config) { c.Limits.Window = 1 << 16 }, gex.ErrMismatch, "Limits.Window"},
			{func(c *gex.Config) { c.Rank = 4096 }, gex.ErrConfig, "0 to 4095"},
		} {
			config := j.configOf(2)
			c.change(&config)
			_, err := j.tryJoin(config)
			assert.ErrorIs(j, err, c.is)
			assert.ErrorContains(j, err, c.text)
		}
		j.requireInTouch(members...)
		assert.Equal(j, uint64(1), members[0].View().Number)
	})
}

func TestAFixedJobAdmitsNobody(t *testing.T) {
	j := newJob(t, "tcp")
	open := j.config
	j.config.Open, j.config.Addr = false, j.ports[0]
	members := j.form(2)
	open.Size, open.Rank = 2, 2
	_, err := j.tryJoin(open)
	require.ErrorIs(t, err, gex.ErrMismatch)
	require.ErrorContains(t, err, "GEX_OPEN")

	assert.Equal(t, gex.JobView{Number: 1, Members: []gex.Member{{Rank: 0, Incarnation: 1}, {Rank: 1, Incarnation: 1}}}, members[0].View())
	require.ErrorIs(t, members[0].Leave(j.ctx), gex.ErrInvalid)
	_, err = members[0].Regroup(j.ctx)
	require.ErrorIs(t, err, gex.ErrInvalid)
	j.requireInTouch(members...)

	members[1].crash()
	var cancel context.CancelFunc
	j.ctx, cancel = context.WithTimeout(j.ctx, 50*time.Millisecond)
	defer cancel()
	_, err = j.tryJoin(j.configOf(1))
	assert.ErrorContains(t, err, "only an open job")
}

func TestMembersMayDiffer(t *testing.T) {
	errOld, errNew, errBoth := errors.New("old"), errors.New("new"), errors.New("both")
	eachTransport(t, func(j *job) {
		register := func(m *member, sentinels ...error) *gex.Method[int32, int32] {
			return gex.HandleCall(m.Runtime, "fail", func(context.Context, gex.Message[int32]) (int32, []byte, error) {
				return 0, nil, errors.Join(sentinels...)
			}, gex.Sentinels(sentinels...))
		}
		members := j.form(2)
		var changed []*gex.Handler[int32]
		for _, m := range members {
			register(m, errOld, errBoth)
			changed = append(changed, gex.Handle(m.Runtime, "changed", func(context.Context, gex.Message[int32]) error { return nil }))
		}
		config := j.configOf(2)
		config.Heartbeat, config.Lanes, config.Checksum, config.Limits.RingSize = time.Second, 3, "on", 1<<14
		newer, err := j.tryJoin(config)
		require.NoError(j, err)
		fail := register(newer, errNew, errBoth)
		gex.Handle(newer.Runtime, "changed", func(context.Context, gex.Message[int64]) error { return nil })

		j.requireInTouch(append(members, newer)...)
		require.NoError(j, changed[0].Send(j.ctx, 1, 0, nil))
		err = changed[0].Send(j.ctx, 2, 0, nil)
		require.ErrorIs(j, err, gex.ErrMismatch)
		require.ErrorContains(j, err, `handler "changed" is`)
		_, _, err = fail.Call(j.ctx, 0, 0, nil)
		require.ErrorIs(j, err, errBoth)
		require.NotErrorIs(j, err, errNew)
	})
}

func TestPeerDownTellsOfEveryIncarnation(t *testing.T) {
	j := newJob(t, "unix")
	members := j.form(2)
	downs := members[0].PeerDown(j.ctx)
	for i := range 5 {
		members[1].Abort(fmt.Errorf("crash %d", i))
		members[1] = j.join(1)
	}
	for i := range 5 {
		assert.ErrorContains(t, <-downs, fmt.Sprint("crash ", i))
	}
	assert.Empty(t, members[0].PeerDown(j.ctx), "no rank is down now")
}
