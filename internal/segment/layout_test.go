package segment

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/errs"
)

func TestSliceStaysInsideItsRef(t *testing.T) {
	r := Ref{Key: 1, Len: 100}.Slice(10, 50)
	require.Equal(t, Ref{Key: 1, Off: 60}, r.Slice(50, 0))
	for _, bad := range []Piece{{0, 51}, {51, 0}, {-1, 1}, {1, -1}, {math.MaxInt, math.MaxInt}, {math.MinInt, math.MinInt}} {
		sliced := r.Slice(bad.Offset, bad.Len)
		require.ErrorIs(t, sliced.Check(), errs.ErrOutOfRange, "%v", bad)
		require.ErrorIs(t, sliced.Slice(0, 0).Check(), errs.ErrOutOfRange, "slicing again must not mend %v", bad)
	}
	require.ErrorIs(t, Ref{}.Check(), errs.ErrStaleReference)
	require.ErrorIs(t, Ref{Key: 1, Off: math.MaxUint64, Len: 2}.Check(), errs.ErrOutOfRange)
}

func TestRefSurvivesTheWire(t *testing.T) {
	r := Ref{Key: 1<<63 + 5, Off: 5 << 30, Len: 7, Home: Home{9, tagShared | 3}}
	require.Equal(t, r, DecodeRef([RefSize]byte(r.Append(nil))))
}

func TestCursorCutsAnywhere(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		l := Layout{Ref: Ref{Key: 1, Len: 200}, Block: rng.IntN(9), Count: rng.IntN(9)}
		l.Stride = l.Block + rng.IntN(3)
		var pieces []Piece
		for i := range l.Count {
			pieces = append(pieces, Piece{i * l.Stride, l.Block})
		}
		if rng.IntN(2) == 0 {
			for i := range pieces {
				pieces[i] = Piece{rng.IntN(190), rng.IntN(9)}
			}
			l.Pieces = pieces
		}
		var want []int
		for _, p := range pieces {
			for i := range p.Len {
				want = append(want, p.Offset+i)
			}
		}
		total, err := l.Check()
		require.NoError(t, err)
		require.Len(t, want, total)
		c := l.Cursor()
		for len(want) > 0 {
			n := 1 + rng.IntN(len(want))
			if rng.IntN(3) == 0 {
				c.Skip(n)
			} else {
				p := c.Next(n)
				require.True(t, 0 < p.Len && p.Len <= n)
				n = p.Len
				require.Equal(t, [2]int{want[0], want[n-1]}, [2]int{p.Offset, p.Offset + n - 1})
			}
			want = want[n:]
		}
		require.Zero(t, c.Next(1).Len)
	}
}

func TestPiecesAreChecked(t *testing.T) {
	for _, bad := range []Piece{{10, 1}, {-1, 1}, {1, -1}, {math.MaxInt, 2}} {
		l := Layout{Ref: Ref{Key: 1, Len: 10}, Pieces: []Piece{{0, 10}, bad}}
		_, err := l.Check()
		require.ErrorIs(t, err, errs.ErrOutOfRange)
		require.ErrorContains(t, err, "piece 1")
	}
}

// FuzzStrides compares the check with arithmetic that cannot overflow.
func FuzzStrides(f *testing.F) {
	f.Add(8, 16, 4, uint32(56))
	f.Add(8, 16, 4, uint32(55))
	f.Add(1, 1<<62, 5, uint32(100))
	f.Add(1, -1, 2, uint32(100))
	f.Add(math.MaxInt, math.MaxInt, 3, uint32(100))
	f.Fuzz(func(t *testing.T, block, stride, count int, size uint32) {
		l := Layout{Ref: Ref{Key: 1, Len: uint64(size)}, Block: block, Stride: stride, Count: count}
		end := big.NewInt(int64(count) - 1)
		end.Mul(end, big.NewInt(int64(stride))).Add(end, big.NewInt(int64(block)))
		legal := block >= 0 && (count == 0 || count > 0 && (count == 1 || stride >= block) && end.Cmp(big.NewInt(int64(size))) <= 0)
		total, err := l.Check()
		require.Equal(t, legal, err == nil, "%v", err)
		if legal {
			require.Equal(t, block*count, total)
		}
	})
}
