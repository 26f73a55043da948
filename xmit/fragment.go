package xmit

import (
	"math"
	"slices"

	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
)

// Pieces smaller than this are packed: for a socket a vector entry costs more
// than the copy, and for a ring, which copies anyway, only tiny ones do.
const (
	packBelow     = 2 << 10
	packBelowRing = 64
)

// A fragment that is copied for its checksum is at most this large, so that the copy is still
// in the core's cache when it is summed and written. Large gets on TCP gain a third by it.
const mostStaged = 256 << 10

var padding [7]byte

// cut adds the next fragment to w's frame.
func (t *Transfer) cut(w *writer) {
	o := t.outbox
	at, most := len(w.copied), min(t.Size-t.framed, o.env.Fragment)
	if t.needsCopy() {
		most = min(most, mostStaged)
	}
	h, copied, n := t.Framer.Frame(wire.AppendWords(w.copied, 0, 0), t.framed, most)
	h.With(wire.Bulk).WithLen(len(copied) - at - wire.HeadSize).Put(copied[at:])
	w.copied = wire.AppendPadding(copied)
	w.needs(h)
	if n < packBelow {
		t.copyTo(w, at+wire.HeadSize, n)
	} else {
		t.lendTo(w, at+wire.HeadSize, n)
	}
	if h.Has(wire.Counted) {
		o.stats.Sent++
	}
	o.stats.Fragments++
	o.stats.BulkBytes += uint64(n)
	t.framed += n
	if t.framed == t.Size {
		t.stop(nil)
	}
}

func (t *Transfer) needsCopy() bool { return t.Volatile && t.outbox.checksum }

// copyTo puts n raw bytes behind their record, so that more can share the frame.
func (t *Transfer) copyTo(w *writer, span, n int) {
	start := len(w.copied)
	w.copied = slices.Grow(w.copied, n)[:start+n]
	gather.Read(t.Source, w.copied[start:])
	w.copied = wire.AppendPadding(w.copied)
	var sum uint32
	if t.outbox.checksum {
		sum = wire.Sum(0, w.copied[start:])
	}
	wire.PutSpan(w.copied[span:], n, sum)
}

// lendTo ends the frame with n raw bytes, most of them where they lie.
func (t *Transfer) lendTo(w *writer, span, n int) {
	o := t.outbox
	w.transfer, w.span, w.raw = t, span, n
	t.uses++
	wire.PutSpan(w.copied[span:], n, 0)

	small := packBelow
	if t.needsCopy() {
		small = math.MaxInt
	} else if w.link.RingWriter() != nil {
		small = packBelowRing
	}
	packed, run := 0, 0 // bytes staged, and how many of them are the last piece of the body
	for left := n; left > 0; {
		piece := t.Source.Peek()
		piece = piece[:min(left, len(piece))]
		t.Source.Skip(len(piece))
		left -= len(piece)
		if len(piece) >= small {
			w.body, run = append(w.body, piece), 0
			continue
		}
		if w.staged == nil {
			w.staged = o.env.Staging.Get(left + len(piece))
		}
		if run == 0 {
			w.body = append(w.body, nil)
		}
		packed += copy(w.staged.Bytes[packed:], piece)
		run += len(piece)
		w.body[len(w.body)-1] = w.staged.Bytes[packed-run : packed]
	}
	if pad := wire.Pad(n) - n; pad > 0 {
		w.body = append(w.body, padding[:pad])
	}
}
