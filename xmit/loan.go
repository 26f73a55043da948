package xmit

import (
	"math"
	"slices"
	"time"

	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/outbuf"
)

// A TCP link keeps what it has written until the peer confirms it. Copying a transfer for
// that costs a fifth of the bandwidth, and waiting for its receipt a round trip. So the link
// borrows a transfer's memory while there is more to write, which hides the wait, and
// copies what is still unconfirmed as soon as there is not. It borrows some outbufs likewise.

// leastLent is the size from which records count as large.
const leastLent = 512

// A loan is a use of its transfer, or else of its buffer.
type loan struct {
	transfer *Transfer
	buf      *outbuf.Buf
	end      uint64 // of the borrowed bytes, in the link's stream
}

// mayLend says whether all of the frame behind its copied records is a transfer's own
// memory, which stays as it is until Done, or a batch of large records that fills half of a
// buffer, while half of the pool is free. Small records need a buffer that is still in the cache.
func (w *writer) mayLend(env *Env) bool {
	switch {
	case w.link.Borrower() == nil:
		return false
	case w.buf != nil:
		batch := w.body[1]
		return len(batch) >= env.BufferSize/2 && wire.ReadHead(batch).Len() >= leastLent && env.Buffers.Stats().InUse <= env.BufferCount/2
	}
	return w.transfer != nil && !w.transfer.Volatile && w.staged == nil
}

// lent notes that the link has borrowed the frame's batch or transfer up to an offset.
func (w *writer) lent(end uint64) {
	w.graceEnds = 0
	if w.buf != nil {
		w.buf.Use()
		w.loans = append(w.loans, loan{buf: w.buf, end: end})
		return
	}
	if last := len(w.loans) - 1; last >= 0 && w.loans[last].transfer == w.transfer {
		w.loans[last].end = end
		return
	}
	w.transfer.uses++
	w.loans = append(w.loans, loan{transfer: w.transfer, end: end})
}

func (w *writer) lends(t *Transfer) bool {
	return slices.ContainsFunc(w.loans, func(l loan) bool { return l.transfer == t })
}

// endLoans ends those up to an offset, before which the link no longer reads them.
func (w *writer) endLoans(offset uint64) {
	n := 0
	for ; n < len(w.loans) && w.loans[n].end <= offset; n++ {
		if l := w.loans[n]; l.buf != nil {
			l.buf.Release()
		} else {
			l.transfer.release(nil)
		}
	}
	w.loans = slices.Delete(w.loans, 0, n)
}

// endConfirmedLoans is for a time when no link is being written.
func (o *Outbox) endConfirmedLoans() {
	for _, w := range o.writers {
		if len(w.loans) > 0 {
			w.endLoans(w.link.Borrower().Discard())
		}
	}
}

// At the end of a burst of transfers, megabytes are unconfirmed. So the link first asks for
// a receipt, and waits for about as long as the copy would take. On a short path that saves
// the copy, and with it up to a tenth of the bandwidth.
const grace, leastForGrace = time.Millisecond, 1 << 20

// deservesGrace says whether the link has borrowed a burst of transfers, and no outbuf.
func (w *writer) deservesGrace() bool {
	return w.loans[len(w.loans)-1].end-w.loans[0].end >= leastForGrace && !w.lends(nil)
}

func (o *Outbox) beginGrace(w *writer) {
	w.graceEnds, w.receiptDue, w.receiptTag = o.env.Clock.Now()+grace, true, wire.ReceiptWanted
	time.AfterFunc(grace, o.Flush)
}

// copyLoansUnlocked has w's link copy all that it has borrowed. It releases mu meanwhile.
func (o *Outbox) copyLoansUnlocked(w *writer) {
	o.writing = w
	o.mu.Unlock()
	w.link.Borrower().Copy()
	o.mu.Lock()
	o.writing = nil
	o.wrote.Broadcast()
	// What was heard during so long a push is receipts, which must not hide a burst.
	o.lastHeard = o.Heard.Load()
	w.endLoans(math.MaxUint64)
}

// recallLoans has w's link give a transfer back, if it has borrowed it.
func (w *writer) recallLoans(t *Transfer) {
	if w.lends(t) {
		w.link.Borrower().Copy()
		w.endLoans(math.MaxUint64)
	}
}

// closeLink closes the link's write half, which drops what it has borrowed.
func (w *writer) closeLink() {
	w.link.CloseWrite()
	w.endLoans(math.MaxUint64)
}
