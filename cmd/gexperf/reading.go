package main

import (
	"context"
	"fmt"

	"github.com/activemsg/activemsg/gex"
)

// A wideHeader is the 16-byte header of the tests whose receiver reads every
// byte. Check depends on Number and on the length of the payload.
type wideHeader struct{ Number, Check uint64 }

func headerFor(number uint64, payload []byte) wideHeader {
	return wideHeader{number, ^number + uint64(len(payload))}
}

// intact reads and checks every byte of a message.
func intact(h wideHeader, payload []byte) bool {
	return h == headerFor(h.Number, payload) && isPattern(payload)
}

// readers are the handlers that read every byte. Those of one-way messages
// count them in the stream's tally.
type readers struct {
	ping    *gex.Handler[wideHeader] // Number counts the legs that remain
	echo    *gex.Method[wideHeader, wideHeader]
	counted *gex.Handler[wideHeader]
	long    *gex.Handler[uint64]
	over    chan error // the outcome of a ping-pong
}

func newReaders(rt *gex.Runtime, st *stream) *readers {
	r := &readers{over: make(chan error, 1)}
	r.ping = gex.Handle(rt, "read/ping", func(ctx context.Context, m gex.Message[wideHeader]) error {
		if err := r.answer(ctx, m); err != nil {
			rt.Abort(err) // no other message would wake rank 0
			r.over <- err
		}
		return nil
	})
	r.echo = gex.HandleCall(rt, "read/echo", func(_ context.Context, m gex.Message[wideHeader]) (wideHeader, []byte, error) {
		if !intact(m.Header, m.Payload) {
			return wideHeader{}, nil, errDamaged
		}
		return headerFor(m.Header.Number+1, m.Payload), m.Payload, nil
	})
	r.counted = gex.Handle(rt, "read/count", func(_ context.Context, m gex.Message[wideHeader]) error {
		if !intact(m.Header, m.Payload) {
			return errDamaged
		}
		return st.count(m.Header.Number, m.Payload)
	}, gex.On(st.endpoint))
	r.long = gex.Handle(rt, "read/long", func(_ context.Context, m gex.Message[uint64]) error {
		if !isPattern(m.Payload) {
			return errDamaged
		}
		return st.count(m.Header, m.Payload)
	}, gex.On(st.endpoint))
	return r
}

func (r *readers) answer(ctx context.Context, m gex.Message[wideHeader]) error {
	switch {
	case !intact(m.Header, m.Payload):
		return fmt.Errorf("%w: header %+v with %d bytes", errDamaged, m.Header, len(m.Payload))
	case m.Header.Number == 0:
		r.over <- nil
		return nil
	}
	return r.ping.Send(ctx, m.From, headerFor(m.Header.Number-1, m.Payload), m.Payload)
}

func (s *session) readLatency(ctx context.Context, size int) (float64, error) {
	r, payload := s.readers, pattern(size)
	return s.halfTrip(ctx, func(n int) error {
		if err := r.ping.Send(ctx, s.peer, headerFor(2*uint64(n)-1, payload), payload); err != nil {
			return err
		}
		return s.await(ctx, r.over)
	})
}

func (s *session) readCallLatency(ctx context.Context, size int) (float64, error) {
	method, peer, payload := s.readers.echo, s.peer, pattern(size)
	return s.halfTrip(ctx, func(n int) error {
		return inParallel(s.opts.goroutines, func() error {
			buffer := make([]byte, 0, size)
			for i := range uint64(n) {
				h, reply, err := method.CallAppend(ctx, peer, headerFor(i, payload), payload, buffer)
				if err != nil {
					return err
				}
				if h != headerFor(i+1, payload) || !intact(h, reply) {
					return errDamaged
				}
			}
			return nil
		})
	})
}

func (s *session) readRate(ctx context.Context, size int) (float64, error) {
	h, peer, payload := s.readers.counted, s.peer, pattern(size)
	return s.sendRate(ctx, size, func(n int) error {
		for i := range uint64(n) {
			if err := h.Send(ctx, peer, headerFor(i, payload), payload); err != nil {
				return err
			}
		}
		return nil
	})
}

// slotsFor returns how many long messages of that size are under way at once:
// as many as fill 4 MiB, but from 2 to a window of them.
func slotsFor(size int) int { return min(max(4*large/max(size, 1), 2), window) }

// readBandwidth sends long messages into the slots of a segment in turn. A slot
// is used again only when the handler has finished reading it.
func (s *session) readBandwidth(ctx context.Context, size int) (float64, error) {
	slots := slotsFor(size)
	return s.onSegment(ctx, slots*size, nil, func(dst gex.Ref) (float64, error) {
		payload, handled := pattern(size), make([]gex.Event, slots)
		send := func(n int) error {
			for i := range n + slots { // the last pass over the slots only waits
				slot := i % slots
				err := handled[slot].Wait(ctx)
				if err == nil && i < n {
					err = s.readers.long.SendLongAsync(ctx, dst.Slice(slot*size, size), uint64(i), payload, handled[slot].Remote())
				}
				if err != nil {
					return err
				}
			}
			return s.stream.settle(ctx, 1, n, size)
		}
		// The warm-up of a large size is too short to touch every slot's pages.
		if err := send(slots); err != nil {
			return 0, err
		}
		each, err := timed(s.opts.duration, send)
		return float64(size) / each / 1e9, err
	}, nil)
}
