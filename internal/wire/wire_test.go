package wire

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHeadFieldsDoNotOverlap(t *testing.T) {
	const allFlags = 1<<12 - 1
	h := NewHead(Open, allFlags).WithTag(Tags - 1).WithLen(1<<20 - 1).WithLen(13)
	require.Equal(t, []int{int(Open), allFlags, Tags - 1, 13, 24}, []int{int(h.Kind()), int(h.Flags()), h.Tag(), h.Len(), h.Size()})
	require.Equal(t, NewHead(Part, Bulk).WithTag(Tags-1), h.As(Part, Bulk))
	require.Zero(t, NewHead(255, 0).WithTag(Tags-1).Flags())
}

func TestAPrefixThatIsCutShortEndsBeyondItsBody(t *testing.T) {
	h := NewHead(Message, HasID|HasTimeout|HasMetadata)
	body := AppendWords(nil, 7, 1000, 3, 0)
	require.Equal(t, len(body), PrefixLen(h, body))
	for cut := range body {
		require.Greater(t, PrefixLen(h, body[:cut]), cut)
	}
	require.Greater(t, PrefixLen(h, AppendWords(nil, 7, 1000, 1<<63)), MaxRecord)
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
