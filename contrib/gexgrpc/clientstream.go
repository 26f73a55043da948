package gexgrpc

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/activemsg/activemsg/gex"
)

var errHalfClosed = status.Error(codes.Internal, "gexgrpc: SendMsg called after CloseSend")

// clientStream implements grpc.ClientStream. It has no goroutine: RecvMsg reads the frames,
// except that Header may read the first. Unless it has an OnFinish option, only the program
// refers to it, so gex cancels one that the program has lost.
type clientStream struct {
	settings
	conn    *conn
	desc    *grpc.StreamDesc
	options []grpc.CallOption
	ctx     context.Context
	cancel  context.CancelFunc
	inner   *gex.Stream // nil if the stream was refused, and so has its outcome from the start

	halfClosed atomic.Bool

	// The fields after first belong to readFirst, which runs once, and afterwards to RecvMsg.
	first   sync.Once
	held    []byte // a message that came with the first frame
	holding bool
	got     bool // a message has been delivered

	// outcome is io.EOF or a status error. It is set once, under mu, and then header and
	// trailer no longer change.
	outcome         atomic.Pointer[error]
	mu              sync.Mutex
	header, trailer metadata.MD
}

func (c *conn) newStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, name string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	s := &clientStream{conn: c, desc: desc, options: options}
	target := c.node.peer(c.rank)
	s.ctx, s.cancel = context.WithCancel(peer.NewContext(ctx, &target))
	if err := s.open(name); err != nil {
		// gRPC does not wait for the server here, so programs expect its refusal from RecvMsg.
		_, remote := errors.AsType[*gex.RemoteError](err)
		if err := s.finish(err, nil); !remote && status.Code(err) != codes.Unimplemented {
			return nil, err
		}
	} else if s.watched {
		context.AfterFunc(s.ctx, func() { _ = s.finish(fromGex(s.ctx.Err()), nil) })
	}
	return s, nil
}

func (s *clientStream) open(name string) error {
	ctx, err := s.conn.prepare(s.ctx, name, s.options, &s.settings)
	if err != nil {
		return err
	}
	for {
		m, err := s.conn.node.method(name, true)
		if err != nil {
			return err
		}
		inner, err := m.stream.Open(ctx, s.conn.rank)
		if err == nil {
			s.inner = inner
			m.confirm()
			return nil
		}
		if !m.gaveWay(err) {
			return fromGex(err)
		}
	}
}

// finish ends the stream with err, unless it has ended, and returns its outcome.
func (s *clientStream) finish(err error, trailer metadata.MD) error {
	s.mu.Lock()
	if outcome := s.outcome.Load(); outcome != nil {
		s.mu.Unlock()
		return *outcome
	}
	s.trailer = trailer
	if s.reports {
		s.conn.report(s.options, s.header, trailer) // first, since whoever sees the outcome may read these results
	}
	s.outcome.Store(&err)
	s.mu.Unlock()
	s.cancel()
	if s.watched && atEnd(err) {
		notify(s.options, nil)
	} else if s.watched {
		notify(s.options, err)
	}
	return err
}

func (s *clientStream) Context() context.Context { return s.ctx }

// Header returns nil if the stream ended without a header. RecvMsg then has the status.
func (s *clientStream) Header() (metadata.MD, error) {
	s.first.Do(s.readFirst)
	s.mu.Lock()
	defer s.mu.Unlock()
	return copyOrNil(s.header), nil
}

func (s *clientStream) Trailer() metadata.MD {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trailer.Copy()
}

func (s *clientStream) CloseSend() error {
	if !s.halfClosed.Swap(true) && s.inner != nil {
		_ = s.inner.CloseSend() // it fails only for a handler
	}
	return nil
}

// SendMsg returns io.EOF if the stream has ended for a reason that RecvMsg can give. With a
// single request it returns nil instead, or generated code would never call RecvMsg.
func (s *clientStream) SendMsg(message any) error {
	if s.halfClosed.Load() {
		_ = s.finish(errHalfClosed, nil)
		return errHalfClosed
	}
	err := s.send(message)
	switch {
	case err != nil && !atEnd(err):
		_ = s.finish(err, nil)
	case !s.desc.ClientStreams:
		return s.CloseSend()
	}
	return err
}

func (s *clientStream) send(message any) (err error) {
	if s.outcome.Load() != nil {
		return io.EOF
	}
	b := getBuffer()
	defer b.free()
	if b.bytes, err = s.codec.encode(b.bytes, message, s.maxSend); err != nil {
		return err
	}
	err = s.inner.Send(s.ctx, b.bytes)
	if err == nil {
		return nil
	}
	// Only these two leave the gex stream open, without the message.
	if _, remote := errors.AsType[*gex.RemoteError](err); !remote && (errors.Is(err, gex.ErrTooLarge) || errors.Is(err, gex.ErrWouldDeadlock)) {
		return fromGex(err)
	}
	return io.EOF
}

func (s *clientStream) RecvMsg(message any) error {
	b, err := s.next()
	if err != nil {
		return err
	}
	s.got = true
	if err := s.codec.decode(b, message, s.maxRecv); err != nil {
		return s.finish(err, nil)
	}
	if s.desc.ServerStreams {
		return nil
	}
	// The only response counts once the status has come.
	if _, err = s.next(); err == nil {
		return s.finish(errManyResponses, nil)
	} else if atEnd(err) {
		return nil
	}
	return err
}

// next returns the next message, which is valid until the next call, or else the outcome.
func (s *clientStream) next() ([]byte, error) {
	s.first.Do(s.readFirst)
	message, ok := s.held, s.holding
	s.held, s.holding = nil, false
	for {
		if outcome := s.outcome.Load(); outcome != nil {
			return nil, *outcome
		}
		if ok {
			return message, nil
		}
		message, ok = s.read(false)
	}
}

func (s *clientStream) readFirst() {
	if s.outcome.Load() == nil {
		s.held, s.holding = s.read(true)
	}
}

// read takes one frame, and returns its message if it has one. It finishes a stream that has ended.
func (s *clientStream) read(first bool) (message []byte, ok bool) {
	b, err := s.inner.Recv(s.ctx)
	if atEnd(err) {
		s.end(&frame{})
		return nil, false
	} else if err != nil {
		_ = s.finish(fromGex(err), nil)
		return nil, false
	}
	f, err := parseFrame(b)
	if err != nil || f.has(hasHeader) && !first || f.has(hasMessage) && f.has(hasEnd) {
		_ = s.finish(errMalformed, nil)
		return nil, false
	}
	if first && f.has(hasHeader|hasMessage) {
		s.mu.Lock()
		if s.outcome.Load() == nil {
			s.header = f.header.Copy() // never nil
		}
		s.mu.Unlock()
	}
	if f.has(hasEnd) {
		if !f.has(early) {
			_, _ = s.inner.Recv(s.ctx) // gex's own end follows at once; without it, gex would count a cancellation
		}
		s.end(&f)
	}
	return f.message, f.has(hasMessage)
}

// end finishes the stream with the server's status.
func (s *clientStream) end(f *frame) {
	err := f.status.Err()
	if err == nil && !s.desc.ServerStreams && !s.got {
		err = errNoResponse
	} else if err == nil {
		err = io.EOF
	}
	_ = s.finish(err, f.trailer)
}
