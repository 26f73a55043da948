package wire

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHeadFieldsDoNotOverlap(t *testing.T) {
	h := NewHead(Open, Tracked|Long).Route(255, 65535).WithLen(1<<24 - 1).WithLen(13)
	require.Equal(t, []int{int(Open), 255, 65535, 13, 24}, []int{int(h.Kind()), h.Source(), h.Tag(), h.Len(), h.Size()})
	require.Equal(t, Tracked|Long, h.Flags())
	require.Equal(t, NewHead(Part, Bulk).Route(255, 65535), h.As(Part, Bulk))
}

func TestSealCatchesEveryFlippedBitWithoutWaiting(t *testing.T) {
	frame := append(make([]byte, SealSize), "sixteen bytes..."...)
	PutSeal(frame, 16, Sum(0, frame[SealSize:]))
	for cut := range frame {
		n, err := OpenSeal(frame[:cut])
		require.NoError(t, err)
		require.Zero(t, n)
	}
	n, err := OpenSeal(frame)
	require.NoError(t, err)
	require.Equal(t, 16, n)
	for bit := range 8 * len(frame) {
		frame[bit/8] ^= 1 << (bit % 8)
		_, err := OpenSeal(frame)
		require.Error(t, err, "bit %d", bit)
		frame[bit/8] ^= 1 << (bit % 8)
	}
}
