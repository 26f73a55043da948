package bytepool

import (
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
)

func TestBigBuffersAreReusedUntilCollected(t *testing.T) {
	var p Pool
	first, second := p.Get(1<<20), p.Get(1<<20+100)
	require.NotSame(t, first, second)
	first.Free()
	require.Same(t, first, p.Get(1<<20+7))
	require.Len(t, first.Bytes, 1<<20+7)

	unused := weak.Make(second)
	second.Free()
	runtime.GC()
	require.Nil(t, unused.Value())
	require.NotSame(t, first, p.Get(1<<20))
}
