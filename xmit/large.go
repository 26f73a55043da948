package xmit

import (
	"unsafe"

	"github.com/activemsg/activemsg/internal/wire"
)

// Large is the state of a message that is too big for a buffer; its Framer embeds
// it. The message travels as an Open record and then its Parts. One that is also
// larger than the window waits in between until the receiver grants it the memory.
type Large struct {
	head   wire.Head
	open   []byte // the Open record's body
	opened bool
}

// Frame implements Framer.
func (l *Large) Frame(body []byte, _, n int) (wire.Head, []byte, int) {
	return l.head.As(wire.Part, 0), body, n
}

// SendLarge is Send for a payload of any size, which t reads in place. The
// Framer of t embeds l. If it returns an error, t has not started.
func (r *Route) SendLarge(h wire.Head, id uint64, header []byte, t *Transfer, l *Large, spill Spill, mode Mode) error {
	o, q := r.Outbox, r.Pair
	open := make([]byte, h.Size(), h.Size()+8)
	copy(open[putHead(unsafe.Pointer(&open[0]), h, id):], header)
	*l = Large{head: h, open: wire.AppendWords(open, uint64(t.Size))[wire.HeadSize:]}

	o.mu.Lock()
	defer o.unlock()
	overflow, err := r.admit(spill)
	if err != nil {
		return err
	}
	t.outbox, t.uses, t.Route, t.large = o, 1, r, l
	q.enqueue(entry{transfer: t, before: q.spent})
	q.charge(wire.LargeCost(t.Size, o.env.Window))
	q.spill(overflow, t.Size)
	o.stats.count(h, t.Size)
	o.stats.Fragmented++
	o.arrangePush(mode)
	return nil
}

// awaitsGrant is for the transfer at the front of the queue. If that has asked, it was the last to.
func (q *Pair) awaitsGrant(t *Transfer) bool {
	return q.asked != q.granted && t.large != nil && t.large.opened && t.Size > q.outbox.env.Window && !t.stopped
}

// takeTransfer deals with the transfer at the front of the queue. It says whether it
// added to the frame, and whether the transfer leaves the queue.
func (q *Pair) takeTransfer(t *Transfer, w *writer) (took, done bool) {
	if t.stopped { // by Cancel, or it would have left with its last fragment
		q.cancelled--
	}
	l := t.large
	switch {
	case t.stopped && l == nil:
		return false, true
	case t.stopped && l.opened:
		w.add(l.head.As(wire.Drop, 0), nil)
		return true, true
	case t.stopped:
		q.outbox.stats.Sent--
		q.refund(wire.LargeCost(t.Size, q.outbox.env.Window))
		return false, true
	case l != nil && !l.opened:
		l.opened = true
		w.add(l.head.As(wire.Open, l.head.Flags()), l.open)
		if t.Size > q.outbox.env.Window {
			q.asked++
			return true, false
		}
	}
	t.cut(w)
	return true, t.stopped
}
