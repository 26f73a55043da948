package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
)

// A rally is a message that two ranks' handlers send back and forth. Its header
// counts the legs that remain.
type rally struct {
	ball *gex.Handler[uint64]
	peer int
	over chan error
	stop atomic.Bool // ends the rally early

	// On rank 0, while a rally is under way:
	payload []byte
	due     uint64 // the next header to come back
}

func newRally(rt *gex.Runtime, peer int) *rally {
	r := &rally{peer: peer, over: make(chan error, 1)}
	r.ball = gex.Handle(rt, "ball", func(ctx context.Context, m gex.Message[uint64]) error {
		err := r.hit(ctx, m)
		if err != nil {
			rt.Abort(err) // no other message would wake rank 0
			r.over <- err
		}
		return nil
	})
	return r
}

func (r *rally) hit(ctx context.Context, m gex.Message[uint64]) error {
	if m.Header%2 == 0 { // back on rank 0
		if m.Header != r.due {
			return fmt.Errorf("%w: header %d, want %d", errDamaged, m.Header, r.due)
		}
		if m.Header == 0 || r.stop.Load() {
			if !bytes.Equal(m.Payload, r.payload) {
				return errDamaged
			}
			r.over <- nil
			return nil
		}
		r.due -= 2
	}
	return r.ball.Send(ctx, m.From, m.Header-1, m.Payload)
}

// play makes n round trips.
func (s *session) play(ctx context.Context, n int, payload []byte) error {
	r, legs := s.rally, 2*uint64(n)
	if err := s.rt.Endpoint("").Do(ctx, func() { r.payload, r.due = payload, legs-2 }); err != nil {
		return err
	}
	if err := r.ball.Send(ctx, r.peer, legs-1, payload); err != nil {
		return err
	}
	select {
	case err := <-r.over:
		return err
	case err, ok := <-s.down:
		if !ok {
			return cmp.Or(ctx.Err(), gex.ErrClosed)
		}
		return err
	}
}

func (s *session) messageLatency(ctx context.Context, size int) (float64, error) {
	return s.drive(ctx, func() (float64, error) {
		payload := payloadOf(size)
		trip, err := timed(s.opts.duration, func(n int) error { return s.play(ctx, n, payload) })
		return trip / 2 * 1e6, err
	})
}

func echo(_ context.Context, m gex.Message[uint64]) (uint64, []byte, error) {
	return m.Header + 1, m.Payload, nil
}

// A caller is one goroutine's calls to the peer's echo.
type caller struct {
	*session
	payload, reply []byte
	calls          uint64
}

func (c *caller) call(ctx context.Context) (err error) {
	want := c.calls + 1
	c.calls, c.reply, err = c.echo.CallAppend(ctx, c.peer, c.calls, c.payload, c.reply[:0])
	if err == nil && (c.calls != want || len(c.reply) != len(c.payload) || !endsWell(c.reply)) {
		return errDamaged
	}
	return err
}

// callLatency gives the mean that each of the goroutines sees.
func (s *session) callLatency(ctx context.Context, size int) (float64, error) {
	return s.drive(ctx, func() (float64, error) {
		payload := payloadOf(size)
		trip, err := timed(s.opts.duration, func(n int) error {
			return inParallel(s.opts.goroutines, func() error {
				c := caller{session: s, payload: payload}
				for range n {
					if err := c.call(ctx); err != nil {
						return err
					}
				}
				if !bytes.Equal(c.reply, payload) {
					return errDamaged
				}
				return nil
			})
		})
		return trip / 2 * 1e6, err
	})
}
