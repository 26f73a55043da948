package conformance

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

// In a tight loop of calls both ranks take their socket out of the wait set, and the
// caller leaves the links unwatched between calls. Nothing may go unnoticed for it.
func TestAPingPongHidesNothing(t *testing.T) {
	const flood = 6 << 20 // more than a socket holds
	eachTransport(t, func(t *testing.T) {
		var ranks [3]*gex.Runtime
		var notes [3]*gex.Handler[none]
		var noted atomic.Int64
		joined, over := make(chan none, len(ranks)), newGate()
		run(t, len(ranks), func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			call := gex.HandleCall(rt, "echo", echo[int])
			ranks[rt.Rank()] = rt
			notes[rt.Rank()] = gex.Handle(rt, "note", func(context.Context, gex.Message[none]) error { noted.Inc(); return nil })
			join(t, ctx, rt)
			if rt.Rank() != 0 {
				joined <- none{}
				must(t, over.wait(ctx))
				rt.Abort(nil)
				return
			}
			defer rt.Abort(nil)
			defer over.open()
			<-joined
			<-joined
			pingPong := func(calls int) {
				for i := range calls {
					back, _, err := call.Call(ctx, 1, i, nil)
					must(t, err)
					require.Equal(t, i, back)
				}
			}
			const long = 200
			var sent int64
			note := func(from, to int) {
				sent++
				must(t, notes[from].Send(ctx, to, none{}, nil))
			}
			allNoted := func() bool { return noted.Load() == sent }

			pingPong(long)
			note(2, 0)
			for note(2, 1); !allNoted(); {
				pingPong(1)
			}

			for _, way := range [][2]int{{1, 0}, {0, 1}, {2, 0}, {2, 1}} {
				for _, pause := range []time.Duration{0, 2 * time.Millisecond} { // before and after the readers park
					pingPong(long)
					time.Sleep(pause)
					note(way[0], way[1])
					await(t, ctx, "a message after a ping-pong", allNoted)
				}
			}

			payload := fill(0, flood)
			pingPong(long)
			_, back, err := call.Call(ctx, 1, 0, payload)
			must(t, errors.Join(err, intact(back, 0, flood)))
			pingPong(long)
			sent++
			must(t, notes[0].SendAsync(ctx, 1, none{}, payload)) // nobody waits for room
			await(t, ctx, "a flood after a ping-pong", allNoted)

			ranks[2].Abort(nil) // so that nobody else can bring the news
			downs := rt.PeerDown(ctx)
			wantDown(t, <-downs, 2)
			pingPong(long)
			ranks[1].Abort(nil)
			wantDown(t, <-downs, 1)
		}, withoutHeartbeats, gextest.MayFail(0, 1, 2))
	})
}
