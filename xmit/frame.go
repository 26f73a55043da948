package xmit

import (
	"time"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/outbuf"
)

// writer is a link and the frame that is being written to it. A frame is a
// seal, if checksums are on; copies of control records, short batches and short
// fragments; and then at most one long batch or fragment, which is written from
// where it lies. Once begun, a frame is written to its end.
type writer struct {
	link transport.Writer
	// Of the bytes that came by the link, the next frame confirms received, if that is more than
	// confirmed. With receiptDue it does so in any case, and goes even if it holds nothing else.
	received, confirmed uint64
	receiptDue          bool
	receiptTag          int
	receiptsOnly        bool // what the link said when a frame was last composed
	deferred            int  // the frames that the link has put off writing until the next

	copied []byte   // room for the seal, then the records that were copied
	body   [][]byte // the batch or the raw bytes; body[0] is kept for copied
	unsent [][]byte // what is left of body
	need   transport.Attention
	summed bool // its checksums are in place, or it needs none
	span   int  // where in copied a fragment's length and checksum go, or 0
	raw    int  // that length

	// These own the frame's bytes until it ends.
	buf       *outbuf.Buf
	staged    *bytepool.Buffer
	transfer  *Transfer
	switching bool
	recalled  bool // transfer wants its memory back when the write under way ends

	loans     []loan        // in the order of the stream
	graceEnds time.Duration // when they are copied, if that has been put off since the last began
}

func (w *writer) holdsFrame() bool { return len(w.unsent) > 0 }

// unfinished says whether some bytes of a frame have yet to leave the process.
func (w *writer) unfinished() bool { return w.holdsFrame() || w.deferred > 0 }

// add appends a record to the copied ones.
func (w *writer) add(h wire.Head, body []byte) {
	w.copied = wire.AppendPadding(append(wire.AppendWords(w.copied, uint64(h.WithLen(len(body)))), body...))
	w.needs(h)
}

func (w *writer) addBatch(buf *outbuf.Buf, batch []byte) {
	w.need = transport.Urgent
	if len(batch) < packBelow {
		w.copied = append(w.copied, batch...)
		return
	}
	buf.Use()
	w.buf, w.body = buf, append(w.body, batch)
}

func (w *writer) needs(h wire.Head) { w.need = min(w.need, attention(h)) }

// compose builds w's next frame, and says whether there is one. Only unordered
// transfers larger than Env.Fragment use the lanes.
func (o *Outbox) compose(w *writer, main bool) bool {
	w.begin(o.checksum)
	due := w.receiptDue || w.deferred > 0
	if due || w.received > w.confirmed {
		var body [8]byte
		w.add(wire.NewHead(wire.Receipt, 0).WithTag(w.receiptTag), wire.AppendWords(body[:0], w.received))
	}
	bare := len(w.copied)
	w.receiptDue, w.receiptTag, w.receiptsOnly = false, 0, w.link.ReceiptsOnly()
	switch {
	case w.receiptsOnly:
	case !main:
		o.takeUnordered(w, o.env.Fragment+1)
	case len(o.replacements) > 0:
		w.add(wire.NewHead(wire.Switch, 0), nil)
		w.switching = true
	default:
		o.takeControl(w)
		for w.hasRoom() && o.takeNext(w) {
		}
	}
	if !due && len(w.copied) == bare && len(w.body) == 1 {
		return false
	}
	w.confirmed, w.body[0], w.unsent = w.received, w.copied, w.body
	if w.summed {
		w.body[0] = w.copied[wire.SealSize:]
	}
	if len(w.body[0]) == 0 {
		w.unsent = w.body[1:]
	}
	return true
}

func (w *writer) begin(checksum bool) {
	var seal [wire.SealSize]byte
	w.copied, w.body = append(w.copied[:0], seal[:]...), append(w.body[:0], nil)
	w.need, w.summed, w.span = transport.Any, !checksum, 0
}

// hasRoom says whether the frame consists of copies, and few enough that any
// batch or fragment keeps it within wire.MaxFrame.
func (w *writer) hasRoom() bool {
	return len(w.body) == 1 && len(w.copied) <= wire.SealSize+ControlBufferSize
}

// takeControl copies the oldest buffer of control records to the frame.
func (o *Outbox) takeControl(w *writer) {
	if o.control.queue.Len() == 0 {
		return
	}
	e := o.control.queue.At(0)
	records, _ := e.buf.Take(e.end)
	w.copied = append(w.copied, records...)
	for ; len(records) > 0; records = records[wire.ReadHead(records).Size():] {
		w.needs(wire.ReadHead(records))
	}
	o.control.pop()
}

// takeNext lets pairs and unordered transfers go first in turn.
func (o *Outbox) takeNext(w *writer) bool {
	o.unorderedFirst = !o.unorderedFirst
	if o.unorderedFirst {
		return o.takeUnordered(w, 0) || o.takeOrdered(w)
	}
	return o.takeOrdered(w) || o.takeUnordered(w, 0)
}

func (o *Outbox) takeOrdered(w *writer) bool {
	for o.active.Len() > 0 {
		q := o.active.Pop()
		q.active = false
		took := q.take(w)
		if took {
			q.activate()
			return true
		}
		q.pushDue = false
	}
	return false
}

func (o *Outbox) takeUnordered(w *writer, minSize int) bool {
	for range o.unordered.Len() {
		switch t := o.unordered.Pop(); {
		case t.stopped:
			o.cancelled--
		case t.Size < minSize:
			o.unordered.Push(t)
		default:
			t.cut(w)
			if !t.stopped {
				o.unordered.Push(t)
			}
			return true
		}
	}
	return false
}

// seal computes the frame's checksums.
func (w *writer) seal() {
	if w.summed {
		return
	}
	w.summed = true
	records := w.copied[wire.SealSize:]
	if w.buf != nil {
		wire.PutSeal(w.copied, len(records)+len(w.body[1]), wire.Sum(wire.Sum(0, records), w.body[1]))
		return
	}
	if w.span != 0 {
		var sum uint32
		for _, piece := range w.body[1:] {
			sum = wire.Sum(sum, piece)
		}
		wire.PutSpan(w.copied[w.span:], w.raw, sum)
	}
	wire.PutSeal(w.copied, len(records), wire.Sum(0, records))
}

// write offers the link what is left of the frame. With mayDefer it first asks the link to
// write that together with the next. If the link has borrowed some of it, that ends at the offset lent.
func (w *writer) write(env *Env, mayDefer bool) (lent uint64, err error) {
	deferred := mayDefer && w.link.Borrower().Defer(w.unsent)
	if deferred {
		w.unsent = nil
		w.deferred++
		return 0, nil
	}
	w.deferred = 0
	var n int
	if w.mayLend(env) {
		copied := max(0, 1+len(w.unsent)-len(w.body)) // the records, if some are left
		n, lent = w.link.Borrower().Borrow(w.unsent, copied)
	} else {
		n, err = w.link.Write(w.unsent, w.need)
	}
	if n == 0 {
		lent = 0
	}
	for len(w.unsent) > 0 && n >= len(w.unsent[0]) {
		n -= len(w.unsent[0])
		w.unsent = w.unsent[1:]
	}
	if n > 0 {
		w.unsent[0] = w.unsent[0][n:]
	}
	return lent, err
}

// detach lets go of a transfer's memory, by copying what is left of the frame.
// The frame is sealed, since mu is held from its composing until its first write.
func (w *writer) detach(staging *bytepool.Pool) {
	unsent := gather.List(w.unsent)
	rest := staging.Get(unsent.Len())
	unsent.CopyTo(rest.Bytes)
	w.staged.Free()
	clear(w.body)
	w.staged, w.body[0], w.unsent = rest, rest.Bytes, w.body[:1]
	w.transfer.release(nil)
	w.transfer = nil
}

// release ends the frame: it was written, or err says why it never will be.
func (w *writer) release(err error) {
	clear(w.body)
	if w.buf != nil {
		w.buf.Release()
	}
	if w.transfer != nil {
		w.transfer.release(err)
	}
	w.staged.Free()
	w.unsent, w.buf, w.staged, w.transfer, w.switching = nil, nil, nil, nil, false
}
