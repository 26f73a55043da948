package stream

import (
	"context"
	"fmt"
	"sync"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// pieceHead is the size of a piece's id, size and offset.
const pieceHead = 24

// sender is the sending half of a stream.
type sender struct {
	// The stream's lock guards these. As in a pair, the totals are of cost, and the last
	// piece in may overdraw the window.
	spent, read int64
	busy        bool // a Send is between its first piece and its last
	closed      bool

	posting sync.Mutex // held while a piece or the End record enters the outbox, so that no piece follows the End
	changed notify.List
}

var errHalfClosed = fmt.Errorf("%w: this end has sent its last message: call CloseSend, or return from the handler, only after the last Send", errs.ErrInvalid)

// Send sends a message, and returns when it is free again. If it fails after some pieces,
// the other end forgets those.
func (s *Stream) Send(ctx context.Context, message []byte) error {
	l := s.layer
	if limit := s.limits().maxMessage; len(message) > limit {
		return s.NotSent(errs.TooLarge("the message", len(message), limit))
	}
	first := true
	defer func() {
		if !first {
			s.endSend()
		}
	}()
	for offset := 0; first || offset < len(message); {
		piece := message[offset:min(offset+s.limits().pieceSize, len(message))]
		if err := s.awaitWindow(ctx, first, len(piece)); err != nil {
			return s.NotSent(err)
		}
		first = false
		if err := s.sendPiece(len(message), offset, piece); err != nil {
			return s.NotSent(err)
		}
		offset += len(piece)
	}
	l.sent.count(len(message))
	return nil
}

// NotSent is the error of a message that the other end will not get.
func (s *Stream) NotSent(cause error) error { return s.describe(errs.NotSent(cause)) }

// awaitWindow charges a piece to the window. For a message's first piece it also waits for
// other goroutines' messages to end.
func (s *Stream) awaitWindow(ctx context.Context, first bool, size int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var refusal error
	charged := false
	charge := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		o := &s.out
		if !charged {
			refusal = s.sendFaultLocked()
			if refusal == nil && o.spent-o.read < s.limits().window && (!first || !o.busy) {
				o.spent, o.busy, charged = o.spent+wire.Cost(size), true, true
			}
		}
		return charged || refusal != nil
	}
	if !charge() {
		if err := s.layer.engine.Wait(ctx, &s.out.changed, wait.Reason{What: "room in", Detail: s, Rank: s.peer.Rank}, charge); err != nil {
			return err
		}
	}
	return refusal
}

// sendFaultLocked says why no more can be sent, if that is so.
func (s *Stream) sendFaultLocked() error {
	switch {
	case s.out.closed:
		return errHalfClosed
	case s.answered:
		return s.outcome
	case s.failure != nil:
		return errs.WithoutFate(s.failure)
	}
	return nil
}

func (s *Stream) endSend() {
	s.mu.Lock()
	s.out.busy = false
	s.mu.Unlock()
	s.out.changed.Wake()
}

func (s *Stream) sendPiece(size, offset int, bytes []byte) error {
	s.out.posting.Lock()
	defer s.out.posting.Unlock()
	if s.out.closed { // which changes only under both locks
		return errHalfClosed
	}
	if len(bytes) <= s.layer.inline {
		var room [pieceHead]byte
		return s.post(pieceKind, 0, wire.AppendWords(room[:0], s.id, uint64(size), uint64(offset)), bytes)
	}
	p := &bulkPiece{stream: s, size: size, offset: offset, rest: gather.Slice(bytes)}
	p.Transfer = xmit.Transfer{Source: &p.rest, Size: len(bytes), Framer: p, Route: s.way}
	s.way.Outbox.Start(&p.Transfer, xmit.Immediate)
	p.Keep(gather.Slice(bytes))
	return nil
}

// bulkPiece is a piece that is written from the caller's memory, as far as the link takes it at once.
type bulkPiece struct {
	xmit.Transfer
	stream       *Stream
	size, offset int
	rest         gather.Cursor
}

func (p *bulkPiece) Frame(body []byte, _, n int) (wire.Head, []byte, int) {
	return p.stream.head(pieceKind, 0), wire.AppendWords(body, p.stream.id, uint64(p.size), uint64(p.offset)), n
}

func (p *bulkPiece) Done(int, error) {}

// CloseSend tells the handler that the caller has sent its last message.
func (s *Stream) CloseSend() error {
	if s.end == handlerEnd {
		return s.describe(fmt.Errorf("%w: CloseSend is for the caller: a handler ends its half by returning", errs.ErrInvalid))
	}
	s.sendEnd()
	return nil
}

// sendEnd sends the End record, once. Quiescence counts it, and so waits for every piece.
func (s *Stream) sendEnd() {
	s.out.posting.Lock()
	defer s.out.posting.Unlock()
	s.mu.Lock()
	due := !s.out.closed && (s.end == handlerEnd || s.failure == nil && !s.answered)
	s.out.closed = true
	s.mu.Unlock()
	s.out.changed.Wake()
	if due {
		_ = s.post(endKind, wire.Counted, wire.AppendWords(nil, s.id), nil) // Recv tells of a dead peer
	}
}

func (l *Layer) takeWindow(from int, h wire.Head, body []byte) error {
	s, err := l.find(from, h, body, 2)
	if s == nil {
		return err
	}
	total := int64(wire.Word(body, 1))
	s.mu.Lock()
	valid, opens := s.out.read <= total && total <= s.out.spent, !s.accepted
	if valid {
		s.out.read, s.accepted = total, true
	}
	s.mu.Unlock()
	switch {
	case !valid:
		s.violated(h, "it has read what was not sent")
	case opens:
		s.in.changed.Wake()
	default:
		s.out.changed.Wake()
	}
	return nil
}
