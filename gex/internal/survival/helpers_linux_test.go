package survival

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

type none = struct{}

// heartbeat is short enough to wait for, and outlasts a loaded machine's stalls.
const heartbeat = 3 * time.Second

var (
	full  = os.Getenv("GEX_TEST_FULL") == "1"
	limit = gextest.Timeout(time.Minute)
)

// shareMachine lets a test run beside others, except when it is timed.
func shareMachine(t *testing.T) {
	if !full {
		t.Parallel()
	}
}

// eachTransportAtOnce is for tests that mostly sleep. Unlike t.Parallel, it is
// not limited to one test per core.
func eachTransportAtOnce(t *testing.T, f func(t *testing.T, transport gextest.Option)) {
	var all sync.WaitGroup
	for _, name := range []string{"shm", "unix", "tcp"} {
		all.Go(func() { t.Run(name, func(t *testing.T) { f(t, gextest.Transport(name)) }) })
	}
	all.Wait()
}

// join joins, and returns each rank's process id.
func join(ctx context.Context, t *testing.T, rt *gex.Runtime) []int {
	require.NoError(t, rt.Join(ctx))
	pids := make([]int, rt.Size())
	require.NoError(t, gex.AllGather(ctx, rt.World(), pids, []int{os.Getpid()}))
	return pids
}

// allBut returns the team of the other ranks, once they have all called it.
func allBut(ctx context.Context, t *testing.T, rt *gex.Runtime, rank int) *gex.Team {
	team, err := rt.NewTeam(slices.Delete(rt.World().Ranks(), rank, rank+1))
	require.NoError(t, err)
	require.NoError(t, team.Barrier(ctx))
	return team
}

// pause returns once every thread of the process has stopped.
func pause(t *testing.T, pid int) {
	require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	require.Eventually(t, func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
		return !slices.ContainsFunc(threads, func(path string) bool {
			stat, _ := os.ReadFile(path)
			return !bytes.Contains(stat, []byte(") T "))
		})
	}, 20*time.Second, time.Millisecond)
}

func die() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

func assertDown(t *testing.T, err error, rank int, what string) {
	t.Helper()
	down, ok := errors.AsType[*gex.PeerError](err)
	if assert.True(t, ok, "%s: %v", what, err) {
		assert.Equal(t, rank, down.Rank, "%s: %v", what, err)
	}
}

// goOn shrinks the world, and checks that the job then works without lost.
func goOn(ctx context.Context, t *testing.T, rt *gex.Runtime, lost ...int) {
	t.Helper()
	team, err := rt.World().Shrink(ctx)
	require.NoError(t, err)
	want := slices.DeleteFunc(rt.World().Ranks(), func(rank int) bool { return slices.Contains(lost, rank) })
	require.Equal(t, want, team.Ranks())
	got := make([]int, team.Size())
	require.NoError(t, gex.AllGather(ctx, team, got, []int{rt.Rank()}))
	require.Equal(t, want, got)
	require.NoError(t, rt.Barrier(ctx))
	require.NoError(t, rt.Quiesce(ctx))
	require.NoError(t, rt.Close(ctx))
}
