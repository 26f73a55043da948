package conformance

import (
	"errors"
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/internal/segment"
)

func testAtomics[T gex.Word](r *rig, s *gex.Segment, minusOne T, bitwise bool) {
	a := gex.AtomicsAt[T](r.a.Runtime, s.Ref())
	view, err := gex.View[T](s.Bytes())
	require.NoError(r, err)
	require.NoError(r, a.Store(r.ctx, 1, 5))
	want := T(5)
	then := func(next T) func(T, error) {
		return func(old T, err error) {
			r.Helper()
			require.NoError(r, err)
			require.Equal(r, [4]T{want, 0, next, 0}, [4]T{old, view[0], view[1], view[2]})
			want = next
		}
	}
	then(5)(a.Load(r.ctx, 1))
	then(4)(a.Add(r.ctx, 1, minusOne))
	then(min(4, minusOne))(a.Min(r.ctx, 1, minusOne))
	then(max(want, 9))(a.Max(r.ctx, 1, 9))
	then(6)(a.Swap(r.ctx, 1, 6))
	then(6)(a.CompareAndSwap(r.ctx, 1, 7, 8))
	then(12)(a.CompareAndSwap(r.ctx, 1, 6, 12))
	if bitwise {
		then(4)(a.And(r.ctx, 1, 6))
		then(7)(a.Or(r.ctx, 1, 3))
		then(2)(a.Xor(r.ctx, 1, 5))
	}
	var done gex.Event
	old := want
	require.NoError(r, a.Async(r.ctx, gex.AtomicCompareAndSwap, 1, 3, &old, done.Local()))
	require.NoError(r, done.Wait(r.ctx))
	then(3)(old, nil)
	require.NoError(r, a.Async(r.ctx, gex.AtomicSwap, 1, 0, &old, done.Remote()))
	require.NoError(r, done.Wait(r.ctx))
	then(0)(old, nil)
}

func TestEveryAtomicOnEveryType(t *testing.T) {
	eachRig(t, rigConfig{}, func(r *rig) {
		r.bothKinds(func(newSegment func(int, ...gex.SegmentOption) *gex.Segment) {
			s := newSegment(32)
			testAtomics[int32](r, s, -1, true)
			testAtomics[int64](r, s, -1, true)
			testAtomics[uint32](r, s, math.MaxUint32, true)
			testAtomics[uint64](r, s, math.MaxUint64, true)
			testAtomics[float32](r, s, -1, false)
			testAtomics[float64](r, s, -1, false)
		})
	})
}

// On shared memory the word is reached three ways at once: by its owner, through
// a mapping, and through the owner's reader.
func TestAtomicsAreAtomicAmongAllPaths(t *testing.T) {
	const each = 300
	eachRig(t, rigConfig{ranks: 3}, func(r *rig) {
		r.ranks[2].failing.Store(string(segment.StepAttach))
		s := r.alloc(8)
		var tickets sync.Map
		require.NoError(r, errors.Join(r.together(func(k *rigRank) error {
			for range each {
				ticket, err := gex.AtomicsAt[float64](k.Runtime, s.Ref()).Add(r.ctx, 0, 1)
				if _, taken := tickets.LoadOrStore(ticket, true); taken || err != nil || ticket >= 3*each {
					return errors.Join(errors.New("a bad ticket"), err)
				}
			}
			return nil
		})...))
		require.EqualValues(r, each, r.ranks[2].memory().SentAtomics)
	})
}

// The race detector does not see mapped memory, so it must be told.
func TestALockOfAtomicsGuardsPlainVariables(t *testing.T) {
	eachRig(t, rigConfig{}, func(r *rig) {
		s, guarded := r.alloc(4), 0
		require.NoError(r, errors.Join(r.together(func(k *rigRank) (err error) {
			lock := gex.AtomicsAt[int32](k.Runtime, s.Ref())
			for taken := 0; taken < 50 && err == nil; {
				var held int32
				if held, err = lock.Swap(r.ctx, 0, 1); held == 0 && err == nil {
					guarded, taken = guarded+1, taken+1
					err = lock.Store(r.ctx, 0, 0)
				}
			}
			return err
		})...))
		require.Equal(r, 100, guarded)
	})
}
