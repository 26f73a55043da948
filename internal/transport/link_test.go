package transport

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connected(t *testing.T) (a, b net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	a, err = net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	b, err = l.Accept()
	require.NoError(t, err)
	return a, b
}

// kinds make the two ends of a link from those of a connection.
var kinds = map[string]func(t *testing.T, a, b net.Conn) [2]Link{
	"pump": func(_ *testing.T, a, b net.Conn) [2]Link { return [2]Link{newPump(a), newPump(b)} },
	"socket": func(_ *testing.T, a, b net.Conn) (links [2]Link) {
		for i, c := range []net.Conn{a, b} {
			links[i] = NewSocket(c)
		}
		return links
	},
	"ring": func(t *testing.T, a, b net.Conn) (links [2]Link) {
		f, err := NewRingFile(4096)
		if errors.Is(err, errors.ErrUnsupported) {
			a.Close()
			b.Close()
			t.Skip("shared memory needs Linux")
		}
		require.NoError(t, err)
		defer f.Close()
		for i, c := range []net.Conn{a, b} {
			rings, err := MapRings(f, 4096, i == 0)
			require.NoError(t, err)
			links[i], err = rings.Link(c)
			require.NoError(t, err)
		}
		return links
	},
}

func watched(t *testing.T, l Link) *Waitset {
	set, err := NewWaitset()
	require.NoError(t, err)
	require.NoError(t, set.Add(l, 1))
	t.Cleanup(func() {
		l.Close()
		set.Close()
	})
	return set
}

// Both ends park whenever they are stuck, so a lost wake-up hangs the test.
func TestStreamArrivesWholeThroughParking(t *testing.T) {
	want := make([]byte, 6<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	for name, connect := range kinds {
		t.Run(name, func(t *testing.T) {
			a, b := connected(t)
			links := connect(t, a, b)
			writer, reader := links[0], links[1]
			writerSet, readerSet := watched(t, writer), watched(t, reader)
			failed := make(chan error)
			go func() {
				random := rand.New(rand.NewPCG(1, 2))
				var n int
				var err error
				for rest := want; len(rest) > 0 && err == nil; rest = rest[n:] {
					some := rest[:min(len(rest), random.IntN(1<<random.IntN(20))+1)]
					n, err = writer.Write([][]byte{some[:len(some)/3], nil, some[len(some)/3:]}, Urgent)
					for n < len(some) && !writer.Room(true) {
						writerSet.Park()
						writerSet.Poll(nil)
					}
				}
				failed <- err
			}()
			var got []byte
			for buf := make([]byte, 5000); len(got) < len(want); {
				if ring := reader.RingReader(); ring != nil {
					ring.Attend(Urgent)
				}
				n, err := reader.Read(buf)
				require.NoError(t, err)
				if got = append(got, buf[:n]...); n == 0 {
					readerSet.Park()
					readerSet.Poll(nil)
				}
			}
			require.NoError(t, <-failed)
			require.True(t, bytes.Equal(want, got))

			writer.Close()
			for err := error(nil); !errors.Is(err, io.EOF); {
				require.NoError(t, err)
				readerSet.Park()
				readerSet.Poll(nil)
				_, err = reader.Read(make([]byte, 1))
			}
		})
	}
}

func TestQuietBytesRingOnlyForAParkedWaiter(t *testing.T) {
	ring := NewLoop(4096)
	set := watched(t, ring)
	for _, c := range []struct {
		attention, need Attention
		rings           bool
	}{{Polling, Urgent, false}, {Urgent, Any, false}, {Urgent, Urgent, true}, {Any, Any, true}} {
		ring.in.Attend(c.attention)
		_, err := ring.Write([][]byte{{1}}, c.need)
		require.NoError(t, err)
		require.Equal(t, c.rings, len(set.Poll(nil)) > 0, "%+v", c)
	}
}

// build writes b in place, if there is room.
func build(w *RingWriter, b []byte) int {
	if !w.Fits(len(b)) && !w.MakeRoom(len(b)) {
		return 0
	}
	reserved := w.Reserve(len(b))
	w.Commit(reserved, copy(unsafe.Slice((*byte)(reserved), len(b)), b), b[0]%4 == 0)
	if b[0]%3 == 0 {
		w.Prepare(1)
	}
	return len(b)
}

// Writes and chunks built in place meet reads of any size, over many wraps.
func TestChunksKeepTheStreamAndFreeTheRing(t *testing.T) {
	ring, random := NewLoop(4096), rand.New(rand.NewPCG(3, 4))
	watched(t, ring)
	var want, got []byte
	write := func() bool {
		b := bytes.Repeat(wire.AppendWords(nil, random.Uint64()), 1+random.IntN(1<<random.IntN(7)))
		b = b[random.IntN(8):]
		var n int
		if random.IntN(8) == 0 {
			n, _ = ring.Write([][]byte{b}, Any)
		} else {
			n = build(&ring.out, b)
		}
		want = append(want, b[:n]...)
		return n > 0
	}
	for range 500 {
		for i := 1 << random.IntN(9); i > 0 && write(); {
			i--
		}
		starved := !ring.Room(true)
		for buf := make([]byte, 1+random.IntN(200)); len(got) < len(want); {
			ring.in.waited = random.IntN(4) == 0
			n, _ := ring.Read(buf)
			require.Positive(t, n, "bytes are lost")
			got = append(got, buf[:n]...)
		}
		require.False(t, ring.in.Pending())
		require.True(t, !starved || ring.out.starved.Load() == 0, "the writer was not woken")
		require.True(t, ring.Room(false), "the reader has caught up")
	}
	require.True(t, bytes.Equal(want, got))
}

// FuzzRing lets the peer write anything to the shared memory.
func FuzzRing(f *testing.F) {
	f.Add([]byte{3, 0, 0, 0, 0, 0, 0, 0, 'a', 'b', 'c'}, uint64(0))
	f.Add([]byte{0, 0, 0, 0, 0, 0, 0, 0x80}, uint64(1<<63))
	f.Add([]byte{25, 0, 0, 0, 0, 0, 0, 0x40}, uint64(31))
	f.Add([]byte{0xf9, 0x0f}, uint64(77))
	f.Fuzz(func(t *testing.T, data []byte, head uint64) {
		ring := NewLoop(4096)
		copy(ring.in.data, data)
		ring.out.freed.Store(head)
		for range 8 {
			build(&ring.out, wire.AppendWords(nil, head, head, head))
			if _, err := ring.Read(make([]byte, 1500)); err != nil {
				require.ErrorIs(t, err, errs.ErrCorrupt)
			}
			_, err := ring.Write([][]byte{data}, Urgent)
			require.NoError(t, err)
		}
	})
}

// A link that is being replaced may stop reading before it has finished writing.
func TestRoomIsReportedAfterTheReadHalfHasClosed(t *testing.T) {
	a, b := connected(t)
	links := kinds["socket"](t, a, b)
	writer, reader := links[0], links[1]
	writerSet, readerSet := watched(t, writer), watched(t, reader)
	const total = 32 << 20
	drained := make(chan error)
	drain := func() {
		var err error
		for buf, got, n := make([]byte, 1<<16), 0, 0; got < total && err == nil; got += n {
			if n, err = reader.Read(buf); n == 0 {
				readerSet.Park()
				readerSet.Poll(nil)
			}
		}
		drained <- err
	}
	for rest := make([]byte, total); len(rest) > 0; {
		n, err := writer.Write([][]byte{rest}, Urgent)
		require.NoError(t, err)
		if len(rest) == total {
			writer.CloseRead()
			go drain()
		}
		for rest = rest[n:]; len(rest) > 0 && !writer.Room(true); {
			writerSet.Park()
			writerSet.Poll(nil)
		}
	}
	require.NoError(t, <-drained)
}

// The poller counts on an alarm that it has set, and does not set it again.
func TestKickAfterIsNotEarly(t *testing.T) {
	set := watched(t, NewLoop(4096))
	const delay = 5 * time.Millisecond
	start := time.Now()
	for set.KickAfter(delay); time.Since(start) < delay; {
		set.Park()
	}
}

// Large writes wrap early, at whatever point the reader has reached.
func TestRewindingLosesNothing(t *testing.T) {
	ring, random := NewLoop(1<<20), rand.New(rand.NewPCG(3, 4))
	want := make([]byte, 32<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	got := make([]byte, len(want))
	for written, read := 0, 0; read < len(want); {
		n, err := ring.Write([][]byte{want[written:min(len(want), written+random.IntN(1<<(12+random.IntN(9))))]}, Urgent)
		require.NoError(t, err)
		written += n
		for range random.IntN(6) {
			n, err = ring.Read(got[read:min(len(want), read+1+random.IntN(300<<10))])
			require.NoError(t, err)
			read += n
		}
		require.True(t, read < written || ring.Room(false), "an empty ring has room")
	}
	require.True(t, bytes.Equal(want, got))
	require.Greater(t, ring.out.pos, uint64(len(want))*9/8, "it never wrapped early")
}
