package outbuf_test

import (
	"bytes"
	"flag"
	"math"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/activemsg/activemsg/outbuf"
)

// drain takes all that is ready.
func drain(b *outbuf.Buf) (packets []byte, unused int) {
	for {
		run, gap := b.Take(math.MaxInt)
		if len(run) == 0 && gap.Size == 0 {
			return packets, unused
		}
		packets, unused = append(packets, run...), unused+gap.Size
	}
}

func TestPacketsComeInOrderOfReservation(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		require.NoError(t, seed.Value.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		type packet struct {
			space outbuf.Reservation
			open  bool
			bytes []byte
		}
		pool := outbuf.NewPool(512, 1)
		b := pool.Get()
		var model []*packet
		for i := range rapid.IntRange(1, 150).Draw(t, "steps") {
			size := rapid.IntRange(1, 12).Draw(t, "size")
			content := bytes.Repeat([]byte{byte(i)}, size)
			switch rapid.IntRange(0, 3).Draw(t, "step") {
			case 0:
				if copy(b.Append(size), content) > 0 {
					model = append(model, &packet{bytes: content})
				}
			case 1:
				if space, ok := b.Reserve(size); ok {
					copy(space.Bytes, content)
					model = append(model, &packet{space, true, content})
				}
			case 2:
				if len(model) > 0 {
					if p := rapid.SampledFrom(model).Draw(t, "packet"); p.open {
						p.bytes, p.open = p.bytes[:rapid.IntRange(0, len(p.bytes)).Draw(t, "used")], false
						p.space.Commit(len(p.bytes))
					}
				}
			case 3:
				var want []byte
				for ; len(model) > 0 && !model[0].open; model = model[1:] {
					want = append(want, model[0].bytes...)
				}
				got, _ := drain(b)
				require.Equal(t, want, got)
			}
		}
		b.Close()
		for _, p := range model {
			if p.open {
				require.Equal(t, 1, pool.Stats().InUse, "an open reservation keeps its buffer")
				p.space.Cancel()
			}
		}
		require.Zero(t, pool.Stats().InUse)
	})
}

func TestCommitNeedsNoLock(t *testing.T) {
	b := outbuf.NewPool(64, 1).Get()
	var writers sync.WaitGroup
	for i := range 8 {
		space, ok := b.Reserve(2)
		require.True(t, ok)
		writers.Go(func() {
			space.Bytes[0] = byte('a' + i)
			space.Commit(i % 2)
		})
	}
	var got []byte
	for b.Taken() < b.Len() {
		run, _ := drain(b)
		got = append(got, run...)
		runtime.Gosched()
	}
	writers.Wait()
	assert.Equal(t, "bdfh", string(got))
}

func TestTakeStopsAtItsLimitAndReportsGaps(t *testing.T) {
	b := outbuf.NewPool(64, 1).Get()
	copy(b.Append(2), "ab")
	space, _ := b.Reserve(4)
	space.Cancel()
	assert.Panics(t, space.Cancel)

	run, gap := b.Take(2)
	assert.Equal(t, "ab", string(run))
	assert.Zero(t, gap)
	run, gap = b.Take(64)
	assert.Empty(t, run)
	assert.Equal(t, outbuf.Gap{Size: 4, Cancelled: true}, gap)
}

func TestAnEmptyPoolLendsOverflowAndKeepsOnlyItsOwn(t *testing.T) {
	pool := outbuf.NewPool(8, 1)
	own, lent := pool.Get(), pool.Get()
	assert.Equal(t, outbuf.Stats{Taken: 2, Overflows: 1, InUse: 2}, pool.Stats())
	own.Use()
	own.Close()
	lent.Close()
	assert.Equal(t, 1, pool.Stats().InUse)
	own.Release()
	assert.Same(t, own, pool.Get())
	assert.Equal(t, uint64(1), pool.Stats().Overflows)
}

// Otherwise a queue that is not being taken holds far more memory than packets.
func TestSmallReservationsFillABuffer(t *testing.T) {
	b := outbuf.NewPool(64<<10, 1).Get()
	for space, ok := b.Reserve(32); ok; space, ok = b.Reserve(32) {
		space.Commit(16)
	}
	assert.Equal(t, 64<<10, b.Len())
	packets, unused := drain(b)
	assert.Equal(t, []int{32 << 10, 32 << 10}, []int{len(packets), unused})
}
