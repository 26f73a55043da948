package transport

import (
	"testing"

	"github.com/stretchr/testify/require"
)

type muteBell struct{ bell }

func (muteBell) CloseRead()  {}
func (muteBell) CloseWrite() {}

func TestMailbox(t *testing.T) {
	there, back := make([]byte, 2*controlSize), make([]byte, 2*controlSize)
	sender := newRing(back, there, muteBell{}, func() {}).RingWriter().Mailbox()
	ring := newRing(there, back, muteBell{}, func() { clear(there) })
	receiver := ring.RingWriter().Mailbox()
	take := func(n uint64) string {
		var letter [LetterSize]byte
		return string(letter[:receiver.Take(n, &letter)])
	}

	put, _ := sender.Put(1, []byte("too early"))
	require.False(t, put)
	receiver.Open()
	require.False(t, receiver.Await(1, 10))
	receiver.WillSleep(1)
	for n, body := range []string{"one", "two"} {
		put, asleep := sender.Put(uint64(n+1), []byte(body))
		require.True(t, put)
		require.Equal(t, n == 0, asleep)
	}
	require.True(t, receiver.Await(1, 1))
	require.Equal(t, "one", take(1))
	require.False(t, receiver.Has(3))
	require.Empty(t, take(3))

	sender.out.letters[1].stamp.Store(3<<8 | 255)
	require.Len(t, take(3), LetterSize, "a length that the peer made up")

	require.NoError(t, ring.Close())
	require.True(t, receiver.Has(2), "a letter outlasts its ring")
	require.Equal(t, "two", take(2))
}
