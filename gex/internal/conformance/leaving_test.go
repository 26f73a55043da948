package conformance

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

// depart has the first rank close, which it cannot do cleanly with the second
// gone. It calls meanwhile once the third has heard of that, and returns when the
// receiver has.
func (r *rig) depart(receiver *rigRank, meanwhile func()) {
	hears := func(k *rigRank) {
		for down := range k.PeerDown(r.ctx) {
			if down.Rank == 0 {
				wantError(r.T, down, gex.ErrDeparted)
				return
			}
		}
		r.Fatalf("rank %d never heard of the departure", k.Rank())
	}
	closed := make(chan error, 1)
	go func() { closed <- r.a.Close(r.ctx) }()
	hears(r.ranks[2])
	meanwhile()
	hears(receiver)
	wantDown(r.T, <-closed, 1)
}

// loseSecond aborts the second rank, and returns once all know.
func (r *rig) loseSecond() {
	r.b.Abort(nil)
	for _, k := range slices.Delete(slices.Clone(r.ranks), 1, 2) {
		wantDown(r.T, <-k.PeerDown(r.ctx), 1)
	}
}

// In a job of six, ranks 0 and 3 are not neighbours, with or without rank 1. So
// the news of the departure comes while their link is still being set up.
func TestNewsOfADepartureDoesNotOvertakeAFirstMessage(t *testing.T) {
	onSharedMemory(t, func(t *testing.T) {
		cfg := rigConfig{Config: gex.Config{Heartbeat: time.Hour}, ranks: 6, options: []gextest.Option{gextest.MayFail(1)}}
		runRig(t, cfg, func(r *rig) {
			receiver, linking := r.ranks[3], newGate()
			defer linking.open()
			var handled atomic.Int32
			receiver.handle(func(context.Context, gex.Message[int]) error { handled.Inc(); return nil })
			r.loseSecond()
			require.Empty(r, receiver.Stats().Peers[0].Transport)
			r.a.slowSteps.Store(linking)
			must(r.T, r.a.note.Send(r.ctx, 3, 0, nil))
			r.depart(receiver, func() {
				time.Sleep(20 * time.Millisecond) // for the news to spread; the message must come either way
				linking.open()
			})
			r.until("the message is handled", func() bool { return handled.Load() == 1 })
		})
	})
}

// A prepared message holds the others back until rank 0 has begun to leave.
func TestAGoodbyeDoesNotOvertakeQueuedMessages(t *testing.T) {
	const n = 100
	cfg := rigConfig{Config: gex.Config{Heartbeat: time.Hour}, ranks: 4, options: []gextest.Option{gextest.MayFail(1)}}
	eachRig(t, cfg, func(r *rig) {
		receiver := r.ranks[3]
		var handled atomic.Int32
		receiver.handle(func(context.Context, gex.Message[int]) error { handled.Inc(); return nil })
		r.loseSecond()
		open, err := r.a.note.Prepare(r.ctx, 3, 0, 0)
		must(r.T, err)
		for i := range n {
			must(r.T, r.a.note.Send(r.ctx, 3, i, nil))
		}
		r.depart(receiver, open.Cancel)
		r.until("the messages are handled", func() bool { return handled.Load() == n })
	})
}
