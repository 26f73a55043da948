package xmit

import "slices"

// Confirm has a link's next frame start with a Receipt record for so many bytes. The main
// link is number 0. The receipt waits for a frame that goes anyway, unless it is news of at least
// worth bytes. A receipt passes even a link that takes nothing else, so two of those cannot
// deadlock, and it replaces one that has not left, so none pile up. The reader calls it.
func (o *Outbox) Confirm(link int, received, worth uint64) {
	o.mu.Lock()
	defer o.unlock()
	if link >= len(o.writers) {
		return
	}
	w := o.writers[link]
	w.received = max(w.received, received)
	if w.received-w.confirmed >= worth {
		w.receiptDue = true
		o.arrangePush(ByReader)
	}
}

// Heartbeat writes a receipt on each link, on the caller's goroutine. It never waits for the
// outbox, since whoever holds that may have been preempted, and be far back in Go's run queue.
// It reports whether the outbox has been held ever since the last call.
func (o *Outbox) Heartbeat(received []uint64) (heldUp bool) {
	heldUp = o.heartbeatDue.Swap(true)
	switch {
	case o.mu.TryLock():
		o.heartbeatAndUnlock(received)
	case !heldUp:
		go func() {
			o.mu.Lock()
			o.heartbeatAndUnlock(received)
		}()
	}
	return heldUp
}

// heartbeatAndUnlock tries even a link that was full, since the reader, which retries those, may not be running.
func (o *Outbox) heartbeatAndUnlock(received []uint64) {
	for i, w := range o.writers[:min(len(o.writers), len(received))] {
		w.received, w.receiptDue = max(w.received, received[i]), true
	}
	o.push(pushRounds, ByInjector)
	if !o.pushing {
		o.heartbeatDue.Store(false)
	}
	o.unlock()
}

// Confirmed follows a receipt from the peer, on the rank's reader. It ends the loans
// that are confirmed, and pushes again if a link that took only receipts has held frames back.
func (o *Outbox) Confirmed() {
	o.mu.Lock()
	defer o.unlock()
	if !o.pushing { // a push ends them itself
		o.endConfirmedLoans()
	}
	if slices.ContainsFunc(o.writers, func(w *writer) bool { return w.receiptsOnly }) {
		o.arrangePush(ByReader)
	}
}
