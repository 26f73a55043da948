package main

import (
	"context"
	"fmt"

	"github.com/activemsg/activemsg/gex"
)

// A tally sums up the messages of a batch.
type tally struct{ Messages, Headers, Bytes uint64 }

// A stream is messages in one direction, and a call that confirms them.
type stream struct {
	endpoint *gex.Endpoint
	peer     int
	counted  pair[*gex.Handler[uint64]] // look at the payload where it lies
	copied   *gex.Handler[uint64]       // copies it to buffer
	confirm  *gex.Method[struct{}, tally]

	// The receiver's, under its endpoint:
	seen   tally
	buffer []byte
}

func newStream(rt *gex.Runtime, name string, peer int) *stream {
	st := &stream{endpoint: rt.Endpoint(name), peer: peer}
	on := gex.On(st.endpoint)
	// Declared inside the function below, this would not have st.count inlined.
	count := func(_ context.Context, m gex.Message[uint64]) error { return st.count(m.Header, m.Payload) }
	st.counted = registerPair(name+"/count", func(name string) *gex.Handler[uint64] { return gex.Handle(rt, name, count, on) })
	st.copied = gex.Handle(rt, name+"/copy", func(_ context.Context, m gex.Message[uint64]) error {
		st.buffer = append(st.buffer[:0], m.Payload...)
		return st.count(m.Header, m.Payload)
	}, on)
	st.confirm = gex.HandleCall(rt, name+"/confirm", func(context.Context, gex.Message[struct{}]) (tally, []byte, error) {
		seen := st.seen
		st.seen = tally{}
		return seen, nil, nil
	}, on)
	return st
}

func (st *stream) count(header uint64, payload []byte) error {
	st.seen.Messages++
	st.seen.Headers += header
	st.seen.Bytes += uint64(len(payload))
	return nil
}

// send sends n messages, numbered from 0.
func (st *stream) send(ctx context.Context, handlers pair[*gex.Handler[uint64]], n int, payload []byte) error {
	peer := st.peer
	for i := range uint64(n) {
		if err := handlers[i&1].Send(ctx, peer, i, payload); err != nil {
			return err
		}
	}
	return nil
}

// settle waits until the receiver has handled n messages from each sender.
func (st *stream) settle(ctx context.Context, senders, n, size int) error {
	total := uint64(senders) * uint64(n)
	want := tally{total, uint64(n) * uint64(n-1) / 2 * uint64(senders), total * uint64(size)}
	got, _, err := st.confirm.Call(ctx, st.peer, struct{}{}, nil)
	if err == nil && got != want {
		return fmt.Errorf("%w: got %+v, want %+v", errDamaged, got, want)
	}
	return err
}

func (s *session) messageRate(ctx context.Context, size int) (float64, error) {
	return s.countedRate(ctx, same(s.stream.counted[0]), size)
}

func (s *session) messageRateOfTwo(ctx context.Context, size int) (float64, error) {
	return s.countedRate(ctx, s.stream.counted, size)
}

func (s *session) countedRate(ctx context.Context, handlers pair[*gex.Handler[uint64]], size int) (float64, error) {
	payload := payloadOf(size)
	return s.sendRate(ctx, len(payload), func(n int) error { return s.stream.send(ctx, handlers, n, payload) })
}

// sendRate runs send on each of rank 0's goroutines, and returns the millions of
// messages a second that the receiver confirms.
func (s *session) sendRate(ctx context.Context, payloadSize int, send batch) (float64, error) {
	return s.drive(ctx, func() (float64, error) {
		senders := s.opts.goroutines
		each, err := timed(s.opts.duration, func(n int) error {
			if err := inParallel(senders, func() error { return send(n) }); err != nil {
				return err
			}
			return s.stream.settle(ctx, senders, n, payloadSize)
		})
		return float64(senders) / each / 1e6, err
	})
}

func (s *session) plainBandwidth(ctx context.Context, size int) (float64, error) {
	st := s.stream
	value, err := s.drive(ctx, func() (float64, error) {
		payload := pattern(size)
		each, err := timed(s.opts.duration, func(n int) error {
			if err := st.send(ctx, same(st.copied), n, payload); err != nil {
				return err
			}
			return st.settle(ctx, 1, n, size)
		})
		return float64(size) / each / 1e9, err
	})
	if err != nil || s.rt.Rank() != s.peer {
		return value, err
	}
	var received []byte
	take := func() { received, st.buffer = st.buffer, nil }
	if err := st.endpoint.Do(ctx, take); err != nil {
		return 0, err
	}
	return value, checkPattern(received, size)
}
