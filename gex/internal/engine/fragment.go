package engine

import (
	"fmt"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
)

// directSize is the least contiguous memory that is worth a read of its own.
const directSize = 8 << 10

// fragment is the raw bytes that follow the last bulk record.
type fragment struct {
	head          wire.Head
	sink          Sink
	left, padding int
	sum, want     uint32
	direct        bool // the last read was meant for the sink's own memory
	glance        bool
	part          partSink
}

func (r *receiver) beginFragment(h wire.Head, body []byte) (err error) {
	if len(body) < wire.BulkSize {
		return wire.Malformed(h, "it lacks its length")
	}
	n, want := wire.Span(body)
	if n < 0 || n > wire.MaxFragment {
		return wire.Malformed(h, "its fragment is longer than any")
	}
	r.peer.fragments.Inc()
	var sink Sink
	switch kind, body := h.Kind(), body[wire.BulkSize:]; {
	case kind == wire.Part:
		sink, err = r.beginPart(h, n)
	case kind == wire.ReplyPart:
		sink, err = r.beginReplyPart(h, body, n)
	case kind < wire.Kinds && r.e.bulks[kind] != nil:
		sink, err = r.e.bulks[kind](r.peer.out.Rank, h, body, n)
	default:
		err = wire.Malformed(h, "no such kind of fragment")
	}
	if err != nil {
		return err
	}
	r.head, r.sink, r.left, r.padding, r.sum, r.want = h, sink, n, wire.Pad(n)-n, 0, want
	r.turn.Served = r.turn.Served || !h.Has(wire.Quiet)
	return r.landed()
}

// readRaw reads straight into the sink, if that pays. With checksums it never
// does: the sum must be of what arrived, and others may write to the sink.
func (r *receiver) readRaw() (total int, err error) {
	if r.sink == nil || r.checksum {
		return 0, nil
	}
	for w := r.sink.Acquire(); w != nil; {
		piece := w.Peek()
		if piece = piece[:min(len(piece), r.left)]; len(piece) < directSize {
			break
		}
		var n int
		r.direct = true
		n, err = r.link.Read(piece)
		w.Skip(n)
		total, r.left = total+n, r.left-n
		if n < len(piece) {
			break
		}
	}
	r.sink.Release()
	if total > 0 && err == nil {
		r.glance = true
		r.turn.Served = r.turn.Served || !r.head.Has(wire.Quiet)
		err = r.landed()
	}
	return total, err
}

// takeRaw takes raw bytes and padding from the start of b, and returns the rest.
func (r *receiver) takeRaw(b []byte) ([]byte, error) {
	if r.left > 0 {
		raw := b[:min(len(b), r.left)]
		if r.checksum {
			r.sum = wire.Sum(r.sum, raw)
		}
		if r.sink != nil {
			if w := r.sink.Acquire(); w != nil {
				gather.Write(w, raw)
			}
			r.sink.Release()
		}
		b, r.left = b[len(raw):], r.left-len(raw)
	} else {
		n := min(len(b), r.padding)
		if r.checksum {
			r.sum = wire.Sum(r.sum, b[:n])
		}
		b, r.padding = b[n:], r.padding-n
	}
	return b, r.landed()
}

// landed ends the fragment, if all of it has come.
func (r *receiver) landed() error {
	if r.left+r.padding > 0 {
		return nil
	}
	if r.checksum && r.sum != r.want {
		return fmt.Errorf("%w: the checksum of a fragment is %08x, not %08x", errs.ErrCorrupt, r.sum, r.want)
	}
	if sink := r.sink; sink != nil {
		r.sink = nil
		sink.Done(nil)
	}
	if r.head.Has(wire.Counted) {
		r.counted++
	}
	return nil
}

func (r *receiver) abandon(err error) {
	if sink := r.sink; sink != nil {
		r.sink = nil
		sink.Done(err)
	}
}

// partSink is the Sink of the large message that the receiver's flow has open.
type partSink struct {
	r    *receiver
	rest *gather.Cursor
}

func (r *receiver) beginPart(h wire.Head, n int) (_ Sink, err error) {
	if err := r.follow(h.As(wire.Part, wire.Tracked)); err != nil {
		return nil, err
	}
	r.part.r = r
	r.part.rest, err = r.flow.Part(h, n)
	return &r.part, err
}

func (s *partSink) Acquire() gather.Walker { return s.rest }
func (s *partSink) Release()               {}

func (s *partSink) Done(err error) {
	if r := s.r; err == nil {
		if size, whole := r.flow.Landed(r.turn); whole {
			r.count(1, size)
		}
	}
}
