package conformance

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

// alongTree is the documented reduction in a team of size, over its first ranks.
func alongTree[T any](size int, values []T, f func(a, b T) T) T {
	for pairs := size - 1<<(bits.Len(uint(size))-1); len(values) > 1; pairs = size {
		var next []T
		for ; len(values) > 1 && len(next) < pairs; values = values[2:] {
			next = append(next, f(values[0], values[1]))
		}
		values = append(next, values...)
	}
	return values[0]
}

// period keeps the model cheap: a rank's input repeats after so many elements.
const period = 61

// A trial is an element type with an operator, and its plain definition.
type trial[T comparable] struct {
	op    gex.Op[T]
	f     func(a, b T) T
	value func(*rand.Rand) T
}

// run makes one collective call, the kind-th, and compares it with the model.
// Every rank draws the same numbers.
func (c trial[T]) run(t *testing.T, ctx context.Context, team *gex.Team, random *rand.Rand, kind int) {
	var zero T
	size, me, width := team.Size(), team.Rank(), int(unsafe.Sizeof(zero))
	root, placing := random.IntN(size), random.IntN(3)
	// The bytes of a block lie at or beside a threshold; a vector is 1 or size blocks.
	bytes := []int{0, 8, 4096 / size / size, 256, 4096 / size, 4096, 8192, scale(40000/size, 40000)}[random.IntN(8)]
	n := max(0, bytes/width+random.IntN(3)-1)
	vector := n * []int{1, size}[random.IntN(2)]
	skew := random.IntN(100)
	varied := func(from, to int) int { return n * ((from*7 + to*3 + skew) % 4) / 2 }

	inputs := make([][]T, size)
	for r := range inputs {
		for range period {
			inputs[r] = append(inputs[r], c.value(random))
		}
	}
	repeat := func(cycle []T, from, n int) []T { return slices.Repeat(cycle, n/period+2)[from%period:][:n] }
	input := func(rank, from, n int) []T { return repeat(inputs[rank], from, n) }
	reduced := func(last, from, n int) []T {
		cycle, column := make([]T, period), make([]T, last+1)
		for i := range cycle {
			for r := range column {
				column[r] = inputs[r][i]
			}
			cycle[i] = alongTree(size, column, c.f)
		}
		return repeat(cycle, from, n)
	}
	each := func(f func(rank int) []T) (parts [][]T) {
		for r := range size {
			parts = append(parts, f(r))
		}
		return parts
	}
	// place lays out the buffers: apart, in place, or overlapping awkwardly.
	place := func(dstLen, srcLen int) (dst, src []T) {
		both, own := make([]T, dstLen+srcLen+1), me*min(dstLen, srcLen)
		switch {
		case placing == 0:
			dst, src = both, both[dstLen:]
		case placing == 1:
			dst, src = both[1:], both
		case dstLen > srcLen:
			dst, src = both, both[own:]
		case dstLen < srcLen:
			dst, src = both[own:], both
		default:
			dst, src = both, both
		}
		copy(src, input(me, 0, srcLen))
		return dst[:dstLen], src[:srcLen]
	}

	var got, want [][]T
	var dst, src, flat []T
	var err error
	atRootOnly := false
	switch kind {
	case 0:
		dst, flat = input(me, 0, vector), input(root, 0, vector)
		err = gex.Broadcast(ctx, team, dst, root)
	case 1, 2:
		dst, src = place(n*size, n)
		flat = slices.Concat(each(func(r int) []T { return input(r, 0, n) })...)
		if atRootOnly = kind == 1; atRootOnly {
			err = gex.Gather(ctx, team, dst, src, root)
		} else {
			err = gex.AllGather(ctx, team, dst, src)
		}
	case 3:
		dst, src = place(n, n*size)
		flat, err = input(root, me*n, n), gex.Scatter(ctx, team, dst, src, root)
	case 4:
		dst, src = place(n*size, n*size)
		flat, err = slices.Concat(each(func(r int) []T { return input(r, me*n, n) })...), gex.AllToAll(ctx, team, dst, src)
	case 5:
		dst, src = place(vector, vector)
		atRootOnly, flat, err = true, reduced(size-1, 0, vector), gex.Reduce(ctx, team, dst, src, c.op, root)
	case 6:
		dst, src = place(vector, vector)
		flat, err = reduced(size-1, 0, vector), gex.AllReduce(ctx, team, dst, src, c.op)
	case 7:
		dst, src = place(n, n*size)
		flat, err = reduced(size-1, me*n, n), gex.ReduceScatter(ctx, team, dst, src, c.op)
	case 8:
		dst, src = place(vector, vector)
		flat, err = reduced(me, 0, vector), gex.Scan(ctx, team, dst, src, c.op)
	case 9:
		if got, err = gex.GatherVarying(ctx, team, input(me, 0, varied(me, 0)), root); me == root {
			want = each(func(r int) []T { return input(r, 0, varied(r, 0)) })
		}
	case 10:
		want = each(func(r int) []T { return input(r, 0, varied(r, 0)) })
		got, err = gex.AllGatherVarying(ctx, team, input(me, 0, varied(me, 0)))
	case 11:
		flat = input(root, me, varied(0, me))
		dst, err = gex.ScatterVarying(ctx, team, each(func(r int) []T { return input(me, r, varied(0, r)) }), root)
	case 12:
		want = each(func(r int) []T { return input(r, me, varied(r, me)) })
		got, err = gex.AllToAllVarying(ctx, team, each(func(r int) []T { return input(me, r, varied(me, r)) }))
	}
	where := fmt.Sprintf("kind %d of %T on rank %d of %d: n %d, vector %d, root %d, placing %d", kind, zero, me, size, n, vector, root, placing)
	require.NoError(t, err, where)
	require.True(t, slices.EqualFunc(want, got, slices.Equal), where)
	require.True(t, atRootOnly && me != root || slices.Equal(flat, dst), where)
	if placing == 0 {
		require.True(t, slices.Equal(input(me, 0, len(src)), src), "src was written: "+where)
	}
}

const collectiveKinds = 13

func randomCollective(t *testing.T, ctx context.Context, team *gex.Team, random *rand.Rand, kind int) {
	type odd [3]uint32 // its size is no power of two
	mangle := func(a, b odd) odd { return odd{a[0]*31 + b[1], a[1] ^ b[2]*17, a[2]*7 - b[0]} }
	switch random.IntN(5) {
	case 0, 1: // it neither commutes nor associates
		trial[odd]{gex.OpFunc(mangle), mangle, func(r *rand.Rand) odd { return odd{r.Uint32(), r.Uint32(), r.Uint32()} }}.run(t, ctx, team, random, kind)
	case 2:
		value := func(r *rand.Rand) float64 { return math.Ldexp(r.NormFloat64(), r.IntN(40)) }
		trial[float64]{gex.Sum[float64](), func(a, b float64) float64 { return a + b }, value}.run(t, ctx, team, random, kind)
	case 3:
		value := func(r *rand.Rand) float32 { return 0.5 + r.Float32() }
		trial[float32]{gex.Product[float32](), func(a, b float32) float32 { return a * b }, value}.run(t, ctx, team, random, kind)
	default:
		c := trial[int64]{gex.Min[int64](), func(a, b int64) int64 { return min(a, b) }, (*rand.Rand).Int64}
		if random.IntN(2) == 0 {
			c.op, c.f = gex.Max[int64](), func(a, b int64) int64 { return max(a, b) }
		}
		c.run(t, ctx, team, random, kind)
	}
}

func TestCollectivesMatchTheSerialModel(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		for _, size := range []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 16} {
			if !full && size != 3 && transports[size%len(transports)] != transportOf(t) {
				continue // the transports share the sizes out
			}
			seed := uint64(transportOf(t)[0])
			var options []gextest.Option
			if size == 3 {
				options = append(options, limits(tiny))
			}
			run(t, size, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
				join(t, ctx, rt)
				random := rand.New(rand.NewPCG(seed, uint64(size)))
				for i := range collectiveKinds * scale(max(1, 6/size), 40) {
					randomCollective(t, ctx, rt.World(), random, i%collectiveKinds)
				}
			}, options...)
		}
	})
}

func TestSumHasTheSameBitsAtEveryLength(t *testing.T) {
	// In this order each 1 is lost, and the sum is 0; from left to right it is 1.
	values := []float64{1e16, 1, -1e16, 1}
	everywhere(t, 4, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		random := rand.New(rand.NewPCG(1, uint64(rt.Rank())))
		for _, n := range []int{1, 1, 1, 1000, scale(100_000, 1_000_000)} {
			v := slices.Repeat(values[rt.Rank():][:1], n)
			time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
			require.NoError(t, gex.AllReduce(ctx, rt.World(), v, v, gex.Sum[float64]()))
			require.False(t, slices.ContainsFunc(v, func(x float64) bool { return math.Float64bits(x) != 0 }), "length %d", n)
		}
	})
}

func TestLongVectorsAndOddElements(t *testing.T) {
	everywhere(t, 4, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		world := rt.World()
		want := slices.Repeat([]byte("a pipelined chain"), 70_000)
		got := make([]byte, len(want))
		if rt.Rank() == 2 {
			copy(got, want)
		}
		require.NoError(t, gex.Broadcast(ctx, world, got, 2))
		require.True(t, string(want) == string(got))

		// Two rounds of the pipeline, the second of which is short.
		long := make([]uint64, 1<<17+1001)
		for i := range long {
			long[i] = uint64(i)
		}
		require.NoError(t, gex.AllReduce(ctx, world, long, long, gex.Sum[uint64]()))
		require.Equal(t, uint64(0), long[0])
		for i := 1; i < len(long); i++ {
			if long[i] != long[i-1]+4 {
				t.Fatalf("element %d is %d", i, long[i])
			}
		}

		type huge [5000]uint64 // some ranks own no element
		v := []huge{{4999: 1}}
		require.NoError(t, gex.AllReduce(ctx, world, v, v, gex.OpFunc(func(a, b huge) huge { return huge{4999: a[4999] + b[4999]} })))
		require.Equal(t, uint64(4), v[0][4999])

		empty, err := gex.AllGatherVarying(ctx, world, make([]struct{}, rt.Rank()))
		require.NoError(t, err)
		require.Len(t, empty[3], 3)
		nothing := make([]struct{}, 1<<20)
		require.NoError(t, gex.Scan(ctx, world, nothing, nothing, gex.OpFunc(func(a, _ struct{}) struct{} { return a })))
	})
}
