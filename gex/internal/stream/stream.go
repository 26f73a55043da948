package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/send"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// Stream is one end of a stream.
type Stream struct {
	key
	layer   *Layer
	name    string // of the handler
	way     *xmit.Route
	request send.Request // at the caller's end

	// mu guards the rest, and the marked fields of the two halves. The reader takes it, also
	// under the completion table's lock, so it is not held across a write.
	mu       sync.Mutex
	accepted bool  // the handler runs, or has
	answered bool  // it has returned, with outcome
	outcome  error // what Recv returns behind the last message
	failure  error // why the stream has broken off, if it has

	out sender
	in  receiver
}

// String names the stream in a wait's reason.
func (s *Stream) String() string { return fmt.Sprintf("stream %q", s.name) }

func (s *Stream) describe(err error) error {
	direction := "to"
	if s.end == handlerEnd {
		direction = "from"
	}
	return fmt.Errorf("gex: %s %s rank %d: %w", s, direction, s.peer.Rank, err)
}

// Open starts a stream to the route's handler on a rank, and waits until that runs. The
// stream is cancelled when ctx ends.
func (l *Layer) Open(ctx context.Context, route *send.Route, to int) (*Stream, error) {
	if l.engine.MustNotWait() {
		return nil, route.NotSent(to, errs.CannotWait("Open"))
	}
	s := &Stream{key: key{end: callerEnd}, layer: l, name: route.Handler.Name}
	header, err := s.request.Begin(ctx, route, to, nil, 0, []completion.Watcher{{Stage: completion.Remote, Observer: s}})
	if err != nil {
		return nil, err
	}
	// The slot cannot end before its local stage, which Start ends, so Complete comes after this.
	s.id, s.peer, s.way = uint64(s.request.ID), s.request.Way.Outbox, s.request.Way.Outbox.Streams()
	l.add(s)
	if err := s.request.Start(header, nil); err != nil {
		if s.request.Missed(err) {
			return l.Open(ctx, route, to)
		}
		return nil, err
	}

	ctx, stop := route.Guard(s.request.Context, to)
	defer stop()
	var refusal error
	err = l.engine.Wait(ctx, &s.in.changed, wait.Reason{What: "the start of", Detail: s, Rank: to}, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.accepted {
			refusal = s.failure
		}
		return s.accepted || refusal != nil
	})
	if err != nil {
		s.request.Leave(err)
		return nil, s.describe(errs.OutcomeUnknown(err))
	}
	return s, refusal
}

// Complete implements completion.Observer. An answer overtakes the handler's last messages,
// so it counts only together with the End record behind those.
func (s *Stream) Complete(r completion.Result) {
	_, remote := errors.AsType[*errs.RemoteError](r.Err)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.accepted && (r.Err == nil || remote):
		s.answered, s.outcome = true, cmp.Or(r.Err, io.EOF)
		s.changedLocked()
	case r.Err == nil:
		s.failLocked(s.describe(errs.OutcomeUnknown(fmt.Errorf("%w: it was answered before it was accepted", errs.ErrCorrupt))))
	default:
		s.failLocked(r.Err)
	}
}

// Drop cancels a stream that is still open, since the program can no longer use it.
func (s *Stream) Drop() {
	if s.request.Leave(fmt.Errorf("it was %w", errs.ErrDropped)) {
		s.layer.engine.Log.Warn("gex: a stream was dropped while open, and is cancelled: call Recv until it fails, or end the stream's context", "handler", s.name, "peer", s.peer.Rank)
	}
}

// Serve runs f at the handler's end of the stream that d opens, and answers the call.
func (l *Layer) Serve(d *dispatch.Delivery, name string, f func(*Stream) error) error {
	ctx := d.Context
	s := &Stream{key: key{d.Outbox(), d.ID(), handlerEnd}, layer: l, name: name, way: d.Outbox().Streams(), accepted: true, outcome: io.EOF}
	l.add(s)
	err := func() error {
		defer s.fail(s.describe(errReturned))
		defer s.sendEnd()
		defer context.AfterFunc(ctx, func() { s.fail(s.describe(context.Cause(ctx))) })()
		s.postWindow(0)
		return f(s)
	}()
	if client := s.peer; client.Rank < 0 && !client.Drained() {
		// A client hangs up on a member that leaves once it has all answers, so none may overtake its stream.
		why := wait.Reason{What: "room for the end of", Detail: s, Rank: client.Rank}
		_ = l.engine.Wait(ctx, &client.Pushed, why, client.Mark().Passed) // it fails only if the caller has left
	}
	if err == nil && errors.Is(s.failure, errs.ErrCorrupt) {
		err = s.failure
	}
	if err != nil {
		return err
	}
	return d.Reply(nil, nil)
}

var errReturned = fmt.Errorf("%w: its handler has returned", errs.ErrInvalid)

// fail breaks the stream off, unless it has ended. What has arrived can still be read.
func (s *Stream) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failLocked(err)
}

func (s *Stream) failLocked(err error) {
	if s.failure == nil {
		s.failure = err
		s.changedLocked()
	}
}

// changedLocked follows a step towards the stream's end. It forgets a stream that needs
// no further record.
func (s *Stream) changedLocked() {
	if s.failure != nil || s.answered && s.in.ended {
		s.layer.remove(s)
	}
	s.in.changed.Wake()
	s.out.changed.Wake()
}

// violated ends a stream whose peer has broken its rules. The link is intact, so nothing
// else has to end.
func (s *Stream) violated(h wire.Head, why string) {
	err := wire.Malformed(h, why)
	s.fail(s.describe(errs.OutcomeUnknown(err)))
	if s.end == callerEnd {
		go s.request.Leave(err) // the reader must not write
	}
}

// post sends a record of the stream, in the order of its pieces.
func (s *Stream) post(kind wire.Kind, flags wire.Flags, words, payload []byte) error {
	return s.way.Send(s.head(kind, flags).WithLen(len(words)), 0, words, payload, nil, xmit.Adaptive)
}

// head returns the head of a record for the other end.
func (s *Stream) head(kind wire.Kind, flags wire.Flags) wire.Head {
	return wire.NewHead(kind, flags).WithTag(1 - s.end)
}
