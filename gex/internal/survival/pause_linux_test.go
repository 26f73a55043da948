package survival

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

var impatient = gextest.Config(gex.Config{Heartbeat: heartbeat})

func TestSilentRankIsDeadForGood(t *testing.T) {
	shareMachine(t)
	const victim = 1
	eachTransportAtOnce(t, func(t *testing.T, transport gextest.Option) {
		gextest.Run(t, 3, func(ctx context.Context, rt *gex.Runtime) error {
			joined := make(chan none) // the victim is past join, which its death would fail
			tell := gex.Handle(rt, "joined", func(context.Context, gex.Message[none]) error {
				close(joined)
				return nil
			})
			pids := join(ctx, t, rt)
			if rt.Rank() == victim {
				deaths := rt.PeerDown(ctx)
				require.NoError(t, tell.Send(ctx, 0, none{}, nil))
				assert.ErrorIs(t, errors.Join(<-deaths, <-deaths), gex.ErrExpelled)
				_, err := rt.World().Shrink(ctx)
				assert.ErrorIs(t, err, gex.ErrNoMajority, "even though the others may have exited by now")
				alone, err := rt.World().Shrink(ctx, gex.AllowMinority())
				require.NoError(t, err)
				assert.Equal(t, []int{victim}, alone.Ranks())
				return nil
			}
			allBut(ctx, t, rt, victim)
			if rt.Rank() == 0 {
				<-joined
				pause(t, pids[victim])
				defer func() { assert.NoError(t, syscall.Kill(pids[victim], syscall.SIGCONT)) }()
			}
			assertDown(t, rt.Barrier(ctx), victim, "barrier")
			assert.ErrorIs(t, <-rt.PeerDown(ctx), gex.ErrSilent)
			goOn(ctx, t, rt, victim)
			return nil
		}, transport, impatient, limit, gextest.Processes())
	})
}

// longerThanHeartbeat is past the moment at which a silent rank is given up.
const longerThanHeartbeat = heartbeat * 13 / 10

// On each transport, rank 1 is in a long handler while rank 2 is paused for part
// of the heartbeat time. Another job is paused whole, as by a suspended laptop.
func TestSlownessIsNotDeath(t *testing.T) {
	shareMachine(t)
	var suspended sync.WaitGroup
	defer suspended.Wait()
	suspended.Go(func() { t.Run("suspended", suspendWholeJob) })
	eachTransportAtOnce(t, func(t *testing.T, transport gextest.Option) {
		gextest.Run(t, 3, func(ctx context.Context, rt *gex.Runtime) error {
			slow := gex.Handle(rt, "slow", func(context.Context, gex.Message[none]) error {
				time.Sleep(longerThanHeartbeat)
				return nil
			})
			pids := join(ctx, t, rt)
			if rt.Rank() == 0 {
				var ev gex.Event
				require.NoError(t, slow.SendAsync(ctx, 1, none{}, nil, ev.Remote()))
				pause(t, pids[2])
				time.Sleep(heartbeat / 4)
				require.NoError(t, syscall.Kill(pids[2], syscall.SIGCONT))
				require.NoError(t, ev.Wait(ctx))
			}
			return rt.Barrier(ctx)
		}, transport, impatient, limit, gextest.Processes())
	})
}

func suspendWholeJob(t *testing.T) {
	gextest.Run(t, 3, func(ctx context.Context, rt *gex.Runtime) error {
		if pids := join(ctx, t, rt); rt.Rank() == 0 {
			all := strings.Trim(fmt.Sprint(pids), "[]")
			script := fmt.Sprintf("kill -STOP %s; sleep %v; kill -CONT %[1]s", all, longerThanHeartbeat.Seconds())
			require.NoError(t, exec.Command("sh", "-c", script).Run())
			time.Sleep(heartbeat / 5) // two beats
		}
		return rt.Barrier(ctx)
	}, impatient, limit, gextest.Processes())
}
