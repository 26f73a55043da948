package cpu

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestMovingKeepsTheAffinity(t *testing.T) {
	t.Setenv("INVOCATION_ID", "")
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &before))
	require.Equal(t, before.Count() > 1, leaveCore(&before))
	Move()
	for threads := range 16 {
		Spread(threads, threads)
	}
	require.NoError(t, unix.SchedGetaffinity(0, &after))
	require.Equal(t, before, after)
}
