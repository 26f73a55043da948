package xmit

import (
	"cmp"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
)

// Transfer is memory on its way to a peer, in fragments. It is the one
// fragmenter: large messages, replies, puts, gets and collectives all use it.
// It may be overwritten and reused once its Framer's Done has been called.
type Transfer struct {
	Source gather.Walker
	Size   int // with 0, one empty fragment goes
	Framer Framer
	// Route, if set, puts the transfer in its pair's order. Otherwise it is unordered.
	Route *Route
	// Volatile says that others may write to the source meanwhile, so a checksum needs a copy.
	Volatile bool

	// The outbox's lock guards the rest.
	outbox  *Outbox
	framed  int
	uses    int              // of the source: one until it stops, and one for each frame, loan and copy by Keep
	stopped bool             // no more is framed
	kept    *bytepool.Buffer // the source, after Keep
	err     error
	large   *Large // if the transfer is a message's payload
}

// A Framer gives a transfer's fragments their records.
type Framer interface {
	// Frame appends the body of the record for a fragment of up to n bytes at
	// offset, at most wire.MaxControl-wire.BulkSize bytes, and returns the
	// record's head and the fragment's size. It runs under the outbox's lock.
	Frame(body []byte, offset, n int) (wire.Head, []byte, int)
	// Done is called once, when the source is no longer read. Whoever pushes calls it,
	// without the outbox's lock, but perhaps with one that comes before that in the order.
	// Unless the peer failed, the first framed bytes will arrive, and no others.
	Done(framed int, err error)
}

// Start sends t. It takes no credit, so its receiver must have the memory ready.
func (o *Outbox) Start(t *Transfer, mode Mode) {
	o.mu.Lock()
	t.outbox, t.uses = o, 1
	switch {
	case o.err != nil:
		t.stop(o.err)
	case t.Route == nil:
		o.unordered.Push(t)
	case t.Route.closed != nil:
		t.stop(t.Route.closed)
	default:
		t.Route.Pair.enqueue(entry{transfer: t})
	}
	o.pushAndUnlock(mode)
}

// Cancel stops a started transfer. When it returns the source is no longer
// read, and Done has been called or is about to be: with no error, if the
// last fragment had been framed, which is what Cancel returns. A cancelled
// Transfer is not reused.
func (t *Transfer) Cancel(err error) (whole bool) {
	t.outbox.mu.Lock()
	defer t.outbox.unlock()
	if !t.stopped {
		*t.outbox.cancelledIn(t.Route)++
	}
	t.stop(err)
	t.recall()
	if t.Route != nil {
		t.Route.Pair.resume(Adaptive)
	}
	return t.framed == t.Size
}

// Keep copies what a started transfer has not written yet, so that its source
// is free when Keep returns. source walks the same bytes from their start. A
// kept Transfer is not reused.
func (t *Transfer) Keep(source gather.Cursor) {
	o := t.outbox
	o.mu.Lock()
	if from := t.framed; !t.stopped {
		t.uses++ // the transfer goes on meanwhile, but Done waits for the copy
		o.mu.Unlock()
		kept := o.env.Staging.Get(t.Size - from)
		source.Advance(from)
		source.CopyTo(kept.Bytes)
		o.mu.Lock()
		rest := gather.Slice(kept.Bytes[t.framed-from:])
		t.kept, t.Source = kept, &rest
		t.release(nil)
	}
	t.recall()
	o.unlock()
}

// recall has the frames that were cut so far, and the links, let go of the source.
func (t *Transfer) recall() {
	o := t.outbox
	for _, w := range o.writers {
		w.recallLoans(t)
		if w.transfer == t && o.writing != w && w.holdsFrame() {
			w.detach(o.env.Staging)
		}
	}
	if w := o.writing; w != nil && w.transfer == t {
		w.recalled = true
		for w.recalled {
			o.wrote.Wait() // for one write, which does not block; its pusher detaches
		}
	}
}

func (t *Transfer) stop(err error) {
	if !t.stopped {
		t.stopped = true
		t.release(err)
	}
}

// release ends a use of the source. After the last, Done is due with the first error.
func (t *Transfer) release(err error) {
	t.err, t.uses = cmp.Or(t.err, err), t.uses-1
	if t.uses == 0 {
		t.kept.Free()
		t.outbox.ended = append(t.outbox.ended, t)
	}
}
