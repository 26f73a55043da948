package main

import (
	"bytes"
	"context"

	"github.com/activemsg/activemsg/gex"
)

type echoPair = pair[*gex.Method[uint64, uint64]]

func newEchoes(rt *gex.Runtime) echoPair {
	return registerPair("echo", func(name string) *gex.Method[uint64, uint64] { return gex.HandleCall(rt, name, echo) })
}

func echo(_ context.Context, m gex.Message[uint64]) (uint64, []byte, error) {
	return m.Header + 1, m.Payload, nil
}

// A caller is one goroutine's calls to the peer's echo.
type caller struct {
	methods        echoPair
	peer           int
	payload, reply []byte
	calls          uint64
}

func (c *caller) call(ctx context.Context) (err error) {
	want := c.calls + 1
	c.calls, c.reply, err = c.methods[c.calls&1].CallAppend(ctx, c.peer, c.calls, c.payload, c.reply[:0])
	if err == nil && (c.calls != want || len(c.reply) != len(c.payload) || !endsWell(c.reply)) {
		return errDamaged
	}
	return err
}

func (s *session) callLatency(ctx context.Context, size int) (float64, error) {
	return s.echoLatency(ctx, same(s.echoes[0]), size)
}

func (s *session) callLatencyOfTwo(ctx context.Context, size int) (float64, error) {
	return s.echoLatency(ctx, s.echoes, size)
}

// echoLatency gives the mean that each of the goroutines sees.
func (s *session) echoLatency(ctx context.Context, methods echoPair, size int) (float64, error) {
	payload := payloadOf(size)
	return s.halfTrip(ctx, func(n int) error {
		return inParallel(s.opts.goroutines, func() error {
			c := caller{methods: methods, peer: s.peer, payload: payload}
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
}
