package xmit

import (
	"github.com/activemsg/activemsg/internal/wire"
)

// large is the state of a message that is too big for a buffer. It travels as
// an Open record and then its Parts. One that is also larger than the window
// waits in between until the receiver grants it the memory.
type large struct {
	head   wire.Head
	open   []byte // the Open record's body
	cost   int64
	opened bool
	number uint64 // among the pair's oversize messages, or 0
}

// Parts is what a large message's Framer embeds.
type Parts struct{ large }

// Frame implements Framer.
func (l *Parts) Frame(body []byte, _, n int) (wire.Head, []byte, int) {
	return l.head.As(wire.Part, 0), body, n
}

// SendLarge is Send for a payload of any size, which t reads in place. The
// Framer of t embeds parts. If it returns an error, t has not started.
func (q *Pair) SendLarge(h wire.Head, id uint64, header []byte, t *Transfer, parts *Parts, spill *Overflow, mode Mode) error {
	p := q.peer
	open := make([]byte, payloadOffset(h, header), payloadOffset(h, header)+8)
	encode(open, h, id, header)
	parts.large = large{head: h, open: wire.AppendWords(open, uint64(t.Size))[wire.HeadSize:], cost: wire.LargeCost(t.Size, p.env.Window)}

	p.mu.Lock()
	if q.spent < q.admit {
		spill = nil
	} else if err := q.overdraw(spill); err != nil {
		p.mu.Unlock()
		return err
	}
	t.large = &parts.large
	p.count(t.Size)
	p.stats.Fragmented++
	q.enqueue(t, q.spent)
	q.spend(parts.cost, t.Size, spill)
	p.launch(mode)
	return nil
}

func (q *Pair) awaitsGrant(t *Transfer) bool {
	return t.large != nil && t.large.number != 0 && t.large.number != q.granted && !t.stopped
}

// takeTransfer serves the transfer at the head of the queue. It says whether it
// added to the frame, and whether the transfer leaves the queue.
func (q *Pair) takeTransfer(t *Transfer, w *writer) (took, done bool) {
	l := t.large
	switch {
	case t.marker:
		// Earlier frames are with the link; control records may be in this one.
		if len(w.head) > wire.SealSize {
			w.transfer = t
			t.frames++
		}
		t.stop(nil)
		return w.transfer == t, true
	case t.stopped && l == nil:
		return false, true
	case t.stopped && l.opened:
		w.add(l.head.As(wire.Drop, 0), nil)
		return true, true
	case t.stopped:
		q.peer.stats.Sent--
		q.refund(l.cost)
		return false, true
	case l != nil && !l.opened:
		l.opened = true
		w.add(l.head.As(wire.Open, l.head.Flags()), l.open)
		if t.Size > q.peer.env.Window {
			q.asked++
			l.number = q.asked
			return true, false
		}
	}
	t.cut(w)
	return true, t.stopped
}
