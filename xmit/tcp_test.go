package xmit

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/resume"
	"github.com/activemsg/activemsg/internal/wire"
)

func TestQueuedFramesShareAWrite(t *testing.T) {
	s, done := &script{room: 1 << 30}, 0
	stream := s.resuming(t)
	o := linked(s, stream)
	for range 20 {
		source := gather.Slice(make([]byte, 2500))
		o.Start(&Transfer{Source: &source, Size: source.Len(), Framer: raw{&done}}, ByInjector)
	}
	s.drain(o)
	require.Equal(t, []int{20, 20, 1}, []int{done, s.count(wire.MemoryKinds), s.writes})

	require.True(t, stream.Defer([][]byte{make([]byte, 8)}))
	unsent := uint64(len(s.written) + 8)
	require.False(t, stream.Confirm(unsent))
	require.Error(t, stream.Check(unsent))
}

func TestABurstsBuffersAreBorrowedUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{room: 1 << 30}
		stream := s.resuming(t)
		o := linked(s, stream)
		route, err := o.Open("", "", nil, 0)
		require.NoError(t, err)
		most := 0
		for i := range 30 {
			require.NoError(t, route.Send(route.Head, 0, nil, bytes.Repeat([]byte{byte(i)}, 3000), nil, Adaptive))
			most = max(most, o.env.Buffers.Stats().InUse)
			time.Sleep(2 * deferGap * time.Duration(min(1, i/2))) // the first few make it a burst
		}
		require.Contains(t, []int{4, 5}, most, "half of the pool is lent, and no more")
		s.drain(o)
		require.Zero(t, o.env.Buffers.Stats().InUse)

		again := &script{room: 1 << 30}
		require.NoError(t, stream.Replace(resume.Connection{Link: again}))
		_, err = stream.Write(nil, 0)
		require.NoError(t, err)
		require.Equal(t, s.written, again.written)
	})
}

func TestAReceiptWaitsForAFrameUnlessItIsWorthOne(t *testing.T) {
	s := &script{room: 1 << 30}
	o := linked(s, s)
	confirm := func(received uint64) int {
		o.Confirm(0, received, 1000)
		o.Flush()
		return s.count(wire.Receipt)
	}
	require.Zero(t, confirm(600))
	require.NoError(t, o.Control.Send(wire.NewHead(wire.Ack, 0).WithID(), 1, nil, nil, nil, Immediate))
	require.Equal(t, []int{1, 1}, []int{s.count(wire.Receipt), s.writes})
	require.Equal(t, 1, confirm(1500))
	require.Equal(t, 2, confirm(1600))
}

func TestDeferredFramesGiveLanesNoMoreWrites(t *testing.T) {
	s, lane, done := &script{room: 1 << 30}, &script{room: 1 << 30}, 0
	o := linked(s, s.resuming(t), lane)
	for _, size := range append(slices.Repeat([]int{2500}, 50), 1<<20) {
		source := gather.Slice(make([]byte, size))
		o.Start(&Transfer{Source: &source, Size: size, Framer: raw{&done}}, ByInjector)
	}
	s.push(o)
	require.Equal(t, pushRounds, lane.writes)
}

func TestABurstDefersOnlyAFewBuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{room: 1 << 30}
		o := linked(s, s.resuming(t))
		route, err := o.Open("", "", nil, 0)
		require.NoError(t, err)
		behind := 0
		for sent := 1; sent < 40; sent++ {
			require.NoError(t, route.Send(route.Head, 0, nil, make([]byte, 3000), nil, Adaptive))
			behind = max(behind, sent-s.count(wire.Message))
		}
		require.InDelta(t, mostDeferredFills+1, behind, 1)
	})
}

func TestABurstOfTransfersWaitsBrieflyForItsReceipt(t *testing.T) {
	for _, confirmed := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			s, done := &script{room: 1 << 30}, 0
			stream := s.resuming(t)
			o := linked(s, stream)
			o.env.Fragment = leastForGrace
			for range 2 {
				source := gather.Slice(make([]byte, leastForGrace))
				o.Start(&Transfer{Source: &source, Size: leastForGrace, Framer: raw{&done}}, ByInjector)
			}
			s.drain(o)
			require.Zero(t, done)
			last := wire.ReadHead(s.written[len(s.written)-16:])
			require.Equal(t, wire.NewHead(wire.Receipt, 0).WithTag(wire.ReceiptWanted).WithLen(8), last)
			require.True(t, o.Drained())
			if confirmed {
				require.True(t, stream.Confirm(uint64(len(s.written))))
				o.Confirmed()
			} else {
				time.Sleep(grace)
				synctest.Wait()
			}
			require.Equal(t, 2, done)
		})
	}
}
