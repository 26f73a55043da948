package conformance

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/internal/race"
)

func TestNoSizeCliff(t *testing.T) {
	eachRig(t, rigConfig{}, func(r *rig) {
		s := r.alloc(5 << 30)
		for i, span := range []gex.Piece{
			{Offset: 4<<30 - 300_001, Len: 1<<20 + 1}, {Offset: 5<<30 - 9, Len: 9},
			scale(gex.Piece{Offset: 2<<30 - 77, Len: 1 << 20}, gex.Piece{Offset: 3, Len: 2<<30 + 1}),
		} {
			data, got, ref := noise(i, span.Len), make([]byte, span.Len), s.Ref().Slice(span.Offset, span.Len)
			require.NoError(r, r.a.Put(r.ctx, ref, data))
			r.same(data, s.Bytes()[span.Offset:][:span.Len], "the put")
			require.Zero(r, s.Bytes()[span.Offset-1])
			require.NoError(r, r.a.Get(r.ctx, got, ref))
			r.same(data, got, "the get")
		}
		require.NoError(r, r.a.PutV(r.ctx, s.Ref().Strided(1, 1<<30+5, 5), gex.List([]byte("abcde"))))
		require.EqualValues(r, 'e', s.Bytes()[4<<30+20])
		require.NoError(r, gex.AtomicsAt[int32](r.a.Runtime, s.Ref()).Store(r.ctx, 1<<30+1<<20, -1))
		require.EqualValues(r, 0xFF, s.Bytes()[4<<30+4<<20])
	})
}

// kilobytes reads a figure of this process's memory.
func kilobytes(t *testing.T, field string) (n int) {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(rest, &n)
	require.NoError(t, err)
	return n
}

func TestALargePutIsNotStaged(t *testing.T) {
	if runtime.GOOS != "linux" || race.Enabled {
		t.Skip("it reads memory use from /proc, where the race detector's own would count")
	}
	size := scale(96<<20, 1<<30)
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		debug.SetGCPercent(-1) // garbage counts too
		s, err := rt.Expose(noise(rt.Rank(), size))
		require.NoError(t, err)
		refs := make([]gex.Ref, 2)
		before := kilobytes(t, "VmRSS")
		require.NoError(t, gex.AllGather(ctx, rt.World(), refs, []gex.Ref{s.Ref()}))
		if rt.Rank() == 0 {
			require.NoError(t, rt.Put(ctx, refs[1], s.Bytes()))
		}
		require.NoError(t, rt.Barrier(ctx))
		require.Equal(t, noise(0, 100), s.Bytes()[:100])
		require.Less(t, kilobytes(t, "VmHWM")-before, 32<<10)
	}, gextest.Processes())
}
