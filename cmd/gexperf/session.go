package main

import (
	"context"

	"github.com/activemsg/activemsg/gex"
)

// A session is one rank's runtime and handlers, which serve all the tests.
type session struct {
	rt   *gex.Runtime
	opts options
	peer int // the target of point-to-point tests
	down <-chan *gex.PeerError

	ping, pingTwo *pingPong
	echoes        echoPair
	stream        *stream
	bulk          *stream // on an endpoint of its own
	readers       *readers
}

func newSession(rt *gex.Runtime, opts options) *session {
	s := &session{rt: rt, opts: opts, peer: 1 % rt.Size()}
	s.ping, s.pingTwo = newPingPongs(rt)
	s.echoes = newEchoes(rt)
	s.stream = newStream(rt, "", s.peer)
	s.bulk = newStream(rt, "bulk", s.peer)
	s.readers = newReaders(rt, s.stream)
	return s
}

func (s *session) measure(ctx context.Context, t test) (result, error) {
	size := t.size
	if s.opts.size >= 0 && !t.fixed {
		size = s.opts.size
	}
	value, err := t.run(s, ctx, size)
	transport := s.rt.Stats().Peers[s.peer].Transport
	return result{t.name, transport, s.rt.Size(), size, value, t.unit}, err
}

// drive runs f on rank 0, once all ranks are ready. The others serve it from
// within a Barrier.
func (s *session) drive(ctx context.Context, f func() (float64, error)) (value float64, err error) {
	if err := s.rt.Barrier(ctx); err != nil {
		return 0, err
	}
	if s.rt.Rank() == 0 {
		value, err = f()
		if err != nil {
			return 0, err
		}
	}
	return value, s.rt.Barrier(ctx)
}
