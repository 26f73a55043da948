package collective

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/plain"
)

func checkSum[T Number](t *testing.T, draw func() T) {
	for _, n := range []int{1, 31, 32, 33, 100, 257, 70001} {
		left, right, want := make([]T, n), make([]T, n), make([]T, n)
		for i := range want {
			left[i], right[i] = draw(), draw()
			want[i] = left[i] + right[i]
		}
		Sum[T]{}.combine(plain.SliceBytes(left), plain.SliceBytes(left), plain.SliceBytes(right))
		require.True(t, slices.Equal(want, left), "%d of %T", n, want[0])
	}
}

// Long sums of floats take vector instructions, which must round as Go's + does.
func TestSumIsExactlyGos(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	checkSum(t, r.NormFloat64)
	checkSum(t, r.Float32)
	checkSum(t, func() complex64 { return complex(r.Float32(), r.Float32()) })
	checkSum(t, func() complex128 { return complex(r.Float64(), r.Float64()) })
	checkSum(t, r.Int64)
	checkSum(t, r.Uint32)
}
