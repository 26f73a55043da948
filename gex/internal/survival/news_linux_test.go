package survival

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/gex/internal/fault"
)

// Of 12 ranks, 3, 5, 6, 7 and 9 have no link to rank 0.
func TestEveryRankHearsOfAnAbort(t *testing.T) {
	shareMachine(t)
	const size = 12
	gextest.EachTransport(t, func(t *testing.T, transport gextest.Option) {
		var joined sync.WaitGroup
		joined.Add(size)
		gextest.Run(t, size, func(ctx context.Context, rt *gex.Runtime) error {
			deaths := rt.PeerDown(ctx)
			err := rt.Join(ctx)
			joined.Done()
			require.NoError(t, err)
			if joined.Wait(); rt.Rank() == 0 {
				rt.Abort(errors.New("out of coffee"))
				return nil
			}
			down := <-deaths
			assertDown(t, down, 0, "subscription")
			assert.ErrorIs(t, down, gex.ErrAborted)
			assert.ErrorContains(t, down, "out of coffee")
			goOn(ctx, t, rt, 0)
			for down := range deaths {
				assert.Fail(t, "a clean Close is no death", down)
			}
			return nil
		}, transport, deaf, limit)
	})
}

func TestShrinkingPartOfTheJob(t *testing.T) {
	var split sync.WaitGroup
	split.Add(6)
	gextest.Run(t, 6, func(ctx context.Context, rt *gex.Runtime) error {
		endpoint := rt.Endpoint("state")
		_, err := rt.World().Shrink(ctx)
		assert.ErrorIs(t, err, gex.ErrNotJoined)
		require.NoError(t, rt.Join(ctx))
		half, err := rt.World().Split(ctx, rt.Rank()%2, -rt.Rank())
		split.Done()
		require.NoError(t, err)
		assert.NoError(t, endpoint.Do(ctx, func() {
			_, err := half.Shrink(ctx)
			assert.ErrorIs(t, err, gex.ErrWouldDeadlock)
		}))
		if split.Wait(); rt.Rank() == 4 {
			rt.Abort(nil)
			return nil
		}
		half, err = half.Shrink(ctx)
		require.NoError(t, err)
		assert.Equal(t, [][]int{{2, 0}, {5, 3, 1}}[rt.Rank()%2], half.Ranks())
		require.NoError(t, half.Barrier(ctx))
		assertDown(t, rt.Barrier(ctx), 4, "the job's own team has not shrunk")
		goOn(ctx, t, rt, 4)
		return nil
	}, limit)
}

func TestHandOverDenied(t *testing.T) {
	for _, transport := range []string{"auto", "shm"} {
		var log strings.Builder
		config := gex.Config{Transport: transport, Logger: slog.New(slog.NewTextHandler(&log, nil))}
		gextest.Run(t, 2, func(ctx context.Context, rt *gex.Runtime) error {
			ping := gex.HandleCall(rt, "ping", func(context.Context, gex.Message[none]) (none, []byte, error) { return none{}, nil, nil })
			var hooks fault.Hooks
			if rt.Rank() == 1 {
				hooks.Step = func(string) error { return errors.New("denied by policy") }
			}
			err := rt.Join(fault.With(ctx, hooks))
			if transport == "auto" {
				require.NoError(t, err)
				_, _, err = ping.Call(ctx, 1-rt.Rank(), none{}, nil)
				return err
			}
			assertDown(t, err, 1-rt.Rank(), "join")
			assert.ErrorIs(t, err, gex.ErrConfig)
			assert.ErrorContains(t, err, "denied by policy")
			return nil
		}, gextest.Config(config), limit)
		if transport == "auto" {
			assert.Equal(t, 2, strings.Count(log.String(), "denied by policy"), log.String())
		}
	}
}

// Rank 1 finishes a barrier and closes while its link takes nothing for longer
// than an Abort would wait. Rank 0 still needs its part.
func TestDepartureFollowsTheLastRecords(t *testing.T) {
	shareMachine(t)
	var joined sync.WaitGroup
	joined.Add(3)
	gextest.Run(t, 3, func(ctx context.Context, rt *gex.Runtime) error {
		var blockedUntil atomic.Time
		err := rt.Join(fault.With(ctx, fault.Hooks{Write: func(n int) int {
			if time.Now().Before(blockedUntil.Load()) {
				return 0
			}
			return n
		}}))
		joined.Done()
		require.NoError(t, err)
		if joined.Wait(); rt.Rank() == 2 {
			rt.Abort(nil)
			return nil
		}
		others := allBut(ctx, t, rt, 2)
		require.NotNil(t, <-rt.PeerDown(ctx))
		if rt.Rank() == 1 {
			blockedUntil.Store(time.Now().Add(600 * time.Millisecond))
		}
		assert.NoError(t, others.Barrier(ctx))
		assert.Error(t, rt.Close(ctx))
		return nil
	}, gextest.Transport("unix"), deaf, limit)
}

func TestBadHeartbeat(t *testing.T) {
	_, err := gex.New(gex.Config{Heartbeat: time.Millisecond})
	assert.ErrorIs(t, err, gex.ErrConfig)
	t.Setenv("GEX_HEARTBEAT", "30")
	_, err = gex.New(gex.Config{})
	assert.ErrorContains(t, err, "GEX_HEARTBEAT")
}
