package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
)

// A pingPong is a message that two ranks' handlers send back and forth. Its
// header counts the legs that remain.
type pingPong struct {
	rt       *gex.Runtime
	handlers pair[*gex.Handler[uint64]]
	over     chan error
	stop     atomic.Bool // ends the ping-pong early

	// On rank 0, while a ping-pong is under way:
	payload []byte
	due     uint64 // the next header to come back
}

// newPingPongs returns a ping-pong of one handler, and one of two.
func newPingPongs(rt *gex.Runtime) (one, two *pingPong) {
	one = &pingPong{rt: rt, over: make(chan error, 1)}
	two = &pingPong{rt: rt, over: make(chan error, 1)}
	one.handlers = same(one.register("ping"))
	two.handlers = registerPair("ping-two", two.register)
	return one, two
}

func (p *pingPong) register(name string) *gex.Handler[uint64] {
	return gex.Handle(p.rt, name, func(ctx context.Context, m gex.Message[uint64]) error {
		if err := p.answer(ctx, m); err != nil {
			p.rt.Abort(err) // no other message would wake rank 0
			p.over <- err
		}
		return nil
	})
}

// handlerFor returns the handler of the message with that header. Each rank
// sends every other header, so the second bit makes both of them alternate.
func (p *pingPong) handlerFor(header uint64) *gex.Handler[uint64] { return p.handlers[header>>1&1] }

func (p *pingPong) answer(ctx context.Context, m gex.Message[uint64]) error {
	if m.Header%2 == 0 { // back on rank 0
		if m.Header != p.due {
			return fmt.Errorf("%w: header %d, want %d", errDamaged, m.Header, p.due)
		}
		if m.Header == 0 || p.stop.Load() {
			if !bytes.Equal(m.Payload, p.payload) {
				return errDamaged
			}
			p.over <- nil
			return nil
		}
		p.due -= 2
	}
	return p.handlerFor(m.Header-1).Send(ctx, m.From, m.Header-1, m.Payload)
}

// play makes n round trips.
func (s *session) play(ctx context.Context, p *pingPong, n int, payload []byte) error {
	legs := 2 * uint64(n)
	expect := func() { p.payload, p.due = payload, legs-2 }
	if err := s.rt.Endpoint("").Do(ctx, expect); err != nil {
		return err
	}
	if err := p.handlerFor(legs-1).Send(ctx, s.peer, legs-1, payload); err != nil {
		return err
	}
	return s.await(ctx, p.over)
}

// await returns the outcome of a ping-pong, or the failure that will prevent one.
func (s *session) await(ctx context.Context, over <-chan error) error {
	select {
	case err := <-over:
		return err
	case err, ok := <-s.down:
		if !ok {
			return cmp.Or(ctx.Err(), gex.ErrClosed)
		}
		return err
	}
}

func (s *session) messageLatency(ctx context.Context, size int) (float64, error) {
	return s.pingPongLatency(ctx, s.ping, size)
}

func (s *session) messageLatencyOfTwo(ctx context.Context, size int) (float64, error) {
	return s.pingPongLatency(ctx, s.pingTwo, size)
}

func (s *session) pingPongLatency(ctx context.Context, p *pingPong, size int) (float64, error) {
	payload := payloadOf(size)
	return s.halfTrip(ctx, func(n int) error { return s.play(ctx, p, n, payload) })
}

// halfTrip has rank 0 time batches of round trips, and returns half of one in
// microseconds.
func (s *session) halfTrip(ctx context.Context, trips batch) (float64, error) {
	return s.drive(ctx, func() (float64, error) {
		trip, err := timed(s.opts.duration, trips)
		return trip / 2 * 1e6, err
	})
}
