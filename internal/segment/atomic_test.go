package segment

import (
	"encoding/binary"
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/errs"
)

func TestAtomics(t *testing.T) {
	mem := alloc(t, newTable(t, nil), 16, false).Bytes()
	for _, width := range []int{4, 8} {
		mask := uint64(math.MaxUint64) >> (64 - 8*width)
		minusOne := mask
		float := func(f float64) uint64 {
			if width == 4 {
				return uint64(math.Float32bits(float32(f)))
			}
			return math.Float64bits(f)
		}
		for _, c := range []struct {
			Atomic
			before, after uint64
		}{
			{Atomic{Load, Signed, 1, 0}, 5, 5},
			{Atomic{Store, Signed, 1, 0}, 5, 1},
			{Atomic{Swap, Float, float(2), 0}, float(1), float(2)},
			{Atomic{CompareAndSwap, Unsigned, 1, 5}, 5, 1},
			{Atomic{CompareAndSwap, Unsigned, 1, 4}, 5, 5},
			{Atomic{CompareAndSwap, Float, 0, float(math.NaN())}, float(math.NaN()), 0},
			{Atomic{Add, Signed, minusOne, 0}, 5, 4},
			{Atomic{Add, Float, float(0.5), 0}, float(1), float(1.5)},
			{Atomic{Min, Signed, minusOne, 0}, 5, minusOne},
			{Atomic{Min, Unsigned, minusOne, 0}, 5, 5},
			{Atomic{Min, Float, float(-2), 0}, float(-1), float(-2)},
			{Atomic{Max, Signed, minusOne, 0}, 5, 5},
			{Atomic{Max, Unsigned, minusOne, 0}, 5, minusOne},
			{Atomic{Max, Float, float(-1), 0}, float(-2), float(-1)},
			{Atomic{And, Signed, 6, 0}, 5, 4},
			{Atomic{Or, Signed, 6, 0}, 5, 7},
			{Atomic{Xor, Signed, 6, 0}, 5, 3},
		} {
			require.NoError(t, c.Check(uint64(width)))
			binary.NativeEndian.PutUint64(mem, c.before)
			old, aligned := c.Apply(mem[:width])
			require.True(t, aligned)
			require.Equal(t, [2]uint64{c.before, c.after}, [2]uint64{old, binary.NativeEndian.Uint64(mem)}, "width %d: %+v", width, c)
		}
		clear(mem)
		_, aligned := Atomic{Op: Store, Operand: 1}.Apply(mem[width/2:][:width])
		require.False(t, aligned)
		require.Equal(t, make([]byte, 16), mem)
	}
	for _, bad := range []Atomic{{Op: Xor + 1}, {Kind: Float + 1}, {Op: And, Kind: Float}} {
		require.ErrorIs(t, bad.Check(8), errs.ErrInvalid)
	}
	require.ErrorIs(t, Atomic{}.Check(2), errs.ErrInvalid)
}

func TestFloatAddLosesNothing(t *testing.T) {
	mem := alloc(t, newTable(t, nil), 8, false).Bytes()
	var adders sync.WaitGroup
	for range 4 {
		adders.Go(func() {
			for range 20000 {
				Atomic{Op: Add, Kind: Float, Operand: math.Float64bits(1)}.Apply(mem)
			}
		})
	}
	adders.Wait()
	require.Equal(t, 80000.0, math.Float64frombits(binary.NativeEndian.Uint64(mem)))
}
