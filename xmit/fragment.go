package xmit

import (
	"math"
	"slices"

	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
)

// Pieces smaller than this are packed: for a socket a vector entry costs more
// than the copy, and for a ring, which copies anyway, only tiny ones do.
const (
	packBelow     = 2 << 10
	packBelowRing = 64
)

var padding [7]byte

// cut adds the next fragment to w's frame.
func (t *Transfer) cut(w *writer) {
	p := t.peer
	at := len(w.head)
	h, head, n := t.Framer.Frame(wire.AppendWords(w.head, 0, 0), t.framed, min(t.Size-t.framed, p.env.Fragment))
	h.With(wire.Bulk).WithLen(len(head) - at - wire.HeadSize).Put(head[at:])
	w.head = wire.AppendPadding(head)
	w.needs(h)
	if n < packBelow {
		t.copyTo(w, at+wire.HeadSize, n)
	} else {
		t.lendTo(w, at+wire.HeadSize, n)
	}
	if h.Has(wire.Counted) {
		p.stats.Sent++
	}
	p.stats.Fragments++
	p.stats.BulkBytes += uint64(n)
	if t.framed += n; t.framed == t.Size {
		t.stop(nil)
	}
}

// copyTo puts n raw bytes behind their record, so that more can share the frame.
func (t *Transfer) copyTo(w *writer, span, n int) {
	start := len(w.head)
	w.head = slices.Grow(w.head, n)[:start+n]
	gather.Read(t.Source, w.head[start:])
	w.head = wire.AppendPadding(w.head)
	var sum uint32
	if t.peer.checksum {
		sum = wire.Sum(0, w.head[start:])
	}
	wire.PutSpan(w.head[span:], n, sum)
}

// lendTo ends the frame with n raw bytes, most of them where they lie.
func (t *Transfer) lendTo(w *writer, span, n int) {
	p := t.peer
	w.transfer, w.span, w.raw = t, span, n
	t.frames++
	wire.PutSpan(w.head[span:], n, 0)

	small := packBelow
	if _, ring := w.link.(*transport.Ring); t.Volatile && p.checksum {
		small = math.MaxInt
	} else if ring {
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
		if w.stage == nil {
			w.stage = p.env.Staging.Get(left + len(piece))
		}
		if run == 0 {
			w.body = append(w.body, nil)
		}
		packed += copy(w.stage.Bytes[packed:], piece)
		run += len(piece)
		w.body[len(w.body)-1] = w.stage.Bytes[packed-run : packed]
	}
	if pad := wire.Pad(n) - n; pad > 0 {
		w.body = append(w.body, padding[:pad])
	}
}
