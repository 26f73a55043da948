package dist

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// checkOrder sorts rounds of several sizes with one sorter, and compares each with a stable
// sort by key. A key that is always 0 stands for the order of arrival.
func checkOrder[T comparable](t *testing.T, draw func(r *rand.Rand, place int) T, key func(T) int64) {
	t.Helper()
	r, sort := rand.New(rand.NewPCG(1, 2)), sorterFor[T]()
	for _, n := range []int{2 * minSorted, 5 * minSorted, minSorted} {
		items := make([]T, n)
		for i := range items {
			items[i] = draw(r, i)
		}
		want := slices.Clone(items)
		slices.SortStableFunc(want, func(a, b T) int { return cmp.Compare(key(a), key(b)) })
		sort(items)
		assert.True(t, slices.Equal(want, items), "%d of %T", n, items)
	}
}

func TestARoundIsInTheOrderOfItsIndices(t *testing.T) {
	type visit struct{ Vertex, Place uint32 }
	type nested struct {
		At     struct{ Index int }
		Weight float64
	}
	checkOrder(t, func(r *rand.Rand, _ int) int32 { return r.Int32N(1<<22) - 1000 }, func(v int32) int64 { return int64(v) })
	checkOrder(t, func(r *rand.Rand, _ int) uint64 { return 1<<40 - 9 + r.Uint64N(5000) }, func(v uint64) int64 { return int64(v) })
	checkOrder(t, func(r *rand.Rand, i int) visit { return visit{r.Uint32N(100), uint32(i)} }, func(v visit) int64 { return int64(v.Vertex) })
	checkOrder(t, func(r *rand.Rand, _ int) (v nested) {
		v.At.Index, v.Weight = r.IntN(1<<22)-1<<21, r.Float64()
		return v
	}, func(v nested) int64 { return int64(v.At.Index) })
	checkOrder(t, func(r *rand.Rand, i int) visit { // Of 32 bits, the lowest 10 do not count.
		return visit{r.Uint32() * uint32(min(i, 1)), uint32(i)}
	}, func(v visit) int64 { return int64(v.Vertex >> 10) })
}

func TestARoundWithoutIndicesKeepsItsOrder(t *testing.T) {
	type large struct {
		Index int
		Rest  [maxSortedSize]byte
	}
	type marked struct {
		_     struct{}
		Index uint32
	}
	checkOrder(t, func(r *rand.Rand, _ int) uint64 { return r.Uint64() }, func(uint64) int64 { return 0 })
	checkOrder(t, func(r *rand.Rand, _ int) float32 { return r.Float32() }, func(float32) int64 { return 0 })
	checkOrder(t, func(r *rand.Rand, _ int) uint16 { return uint16(r.Uint32()) }, func(uint16) int64 { return 0 })
	checkOrder(t, func(r *rand.Rand, _ int) large { return large{Index: r.IntN(100)} }, func(large) int64 { return 0 })
	checkOrder(t, func(r *rand.Rand, _ int) marked { return marked{Index: r.Uint32N(100)} }, func(marked) int64 { return 0 })
}
