package dispatch

import "time"

// patience is how long an endpoint waits at a limit that does not ease. Waiting
// slows the senders down, which is all that ordinary load needs; giving up turns
// what would be a deadlock into errors.
const patience = time.Second

// mustDrain says whether an overflow that is high needs awaitOverflow.
func (e *Endpoint) mustDrain() bool {
	return e.vain.stuckAt != 0 || e.Overflow.Bytes() > e.Overflow.Cap/2
}

// pause comes between two messages. It lends the endpoint to calls of Do, and waits
// for a large overflow to drain. It returns false if the runtime has closed.
func (e *Endpoint) pause() bool {
	if e.d.cfg.Context.Err() != nil {
		e.interrupted.Store(true) // nothing may run behind a message that was skipped
		return false
	}
	e.lendToTickets()
	e.awaitOverflow()
	return true
}

// vainWaits is what an endpoint remembers of its waits for an overflow that did not
// drain. Where handlers send in a cycle, it drains only as they run, and it comes back
// again and again.
type vainWaits struct {
	count   uint
	last    time.Duration // when the latest ended
	stuckAt int64         // the overflow's size then; 0 once it has been smaller
	needed  int64         // the largest size that the overflow has reached while stuck
}

// vainMemory is how long vain waits are remembered. It bounds their share of the time.
const vainMemory = 10 * patience

// awaitOverflow waits while the overflow is over half full. Holding credit back acts a
// window late, which is too late for handlers that send far more than they receive.
//
// After a vain wait the endpoint waits only at a size that it has not needed before,
// and for a quarter as long. So it still stops short of the cap for a slow receiver.
func (e *Endpoint) awaitOverflow() {
	o, v := &e.Overflow, &e.vain
	size := o.Bytes()
	if v.stuckAt != 0 && size >= v.stuckAt {
		v.needed = max(v.needed, size)
		return
	}
	v.stuckAt = 0
	if size <= o.Cap/2 {
		return
	}
	if e.d.cfg.Clock.Now()-v.last > vainMemory {
		*v = vainWaits{}
	}
	large := func() bool { return o.Bytes() > max(o.Cap/2, v.needed) }
	drained := e.waitWhile(patience>>(2*v.count), large, func() uint64 { return uint64(o.Bytes()) })
	if !drained {
		size = o.Bytes()
		*v = vainWaits{count: v.count + 1, last: e.d.cfg.Clock.Now(), stuckAt: size, needed: max(v.needed, size)}
	}
}

// waitWhile waits while full, as long as progress keeps changing within limit.
func (e *Endpoint) waitWhile(limit time.Duration, full func() bool, progress func() uint64) bool {
	const step = time.Millisecond
	seen, waited := progress(), time.Duration(0)
	for full() {
		waited += step
		if waited > limit || e.d.cfg.Context.Err() != nil {
			return false
		}
		time.Sleep(step)
		e.lendToTickets()
		if now := progress(); now != seen {
			seen, waited = now, 0
		}
	}
	return true
}
