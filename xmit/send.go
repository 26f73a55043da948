package xmit

import (
	"slices"
	"unsafe"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
)

// Send is the one path of every record that fits in a buffer: admit, reserve,
// encode, commit, push. h has the length of what precedes the payload, and id is used if it has HasID.
// Without credit it returns errs.ErrNoCredit, unless spill, which may be nil, gives an Overflow.
func (r *Route) Send(h wire.Head, id uint64, header, payload []byte, spill Spill, mode Mode) error {
	h = h.Grow(len(payload))

	// Admit, and reserve: here if the lock and the room are ready, and else in r.lockAndReserve.
	// With no other call before the encoding, the arguments stay in registers.
	var record unsafe.Pointer
	locked := r.Outbox.mu.TryLock()
	if q := r.Pair; locked && q.spent < q.ceiling && r.usable {
		if ring := r.Outbox.ring; ring != nil && q.queue.Len() == 0 && ring.Fits(h.Size()) {
			record, mode = ring.Reserve(h.Size()), inRing
		} else if q.pushDue && mode == Adaptive {
			record = q.append(h.Size())
			if record != nil {
				mode = alreadyDue
			}
		}
	}
	if record == nil {
		var err error
		record, mode, err = r.lockAndReserve(locked, h.Size(), spill, mode)
		if err != nil {
			return err
		}
	}
	o := r.Outbox
	r.Pair.charge(wire.Cost(h.Size()))
	o.stats.count(h, len(payload))

	// Encode. Doing so without a call for the commonest headers gains a seventh in the
	// rate of 8-byte messages on shared memory.
	at := putHead(record, h, id)
	switch len(header) {
	case 8:
		*(*[8]byte)(unsafe.Add(record, at)) = [8]byte(header)
		at, header = at+8, nil
	case 16:
		*(*[8]byte)(unsafe.Add(record, at)) = [8]byte(header)
		*(*[8]byte)(unsafe.Add(record, at+8)) = [8]byte(header[8:])
		at, header = at+16, nil
	}
	if len(header)+len(payload) > 0 {
		putBody(record, at, slices.Clip(header), slices.Clip(payload)) // so that no register holds a capacity
	}

	// Commit, and push.
	if mode == inRing {
		ring := o.ring
		if heard := o.Heard.Load(); heard == o.lastHeard {
			ring.Commit(record, h.Size(), false)
		} else {
			o.lastHeard = heard
			o.commitInExchange(record, h.Size())
		}
		o.mu.UnlockWithFence()
		if ring.Attended() {
			ring.Signal(attention(h))
		}
		return nil
	}
	o.stats.countQueued(h)
	if mode == alreadyDue {
		o.mu.Unlock()
	} else {
		o.pushAndUnlock(mode)
	}
	return nil
}

// commitInExchange commits a record that follows something from the peer. It gets cache lines of
// its own, and the next one's are made ready while the peer works. Each takes about a tenth off a call.
func (o *Outbox) commitInExchange(record unsafe.Pointer, size int) {
	o.ring.Commit(record, size, true)
	o.nextLines.Store(uint64(o.ring.Prepare(size)))
}

// Prefetch says that a send to the peer is likely to follow. In an exchange on a ring, it starts
// to take the next record's cache lines from the peer, which is polling them. That overlaps
// the record's making, and takes a tenth off a small message's latency.
func (o *Outbox) Prefetch() { cpu.Lines(o.nextLines.Load()).PrefetchForWrite() }

// lockAndReserve admits a record and makes room for it: in the ring itself if nothing is queued
// ahead, and else in an outbuf. It also returns the mode in which to push the record, since
// a buffer that this has filled is worth writing at once. It takes the outbox's lock, unless
// that is locked already, and holds it on return unless it fails.
func (r *Route) lockAndReserve(locked bool, size int, spill Spill, mode Mode) (unsafe.Pointer, Mode, error) {
	if !locked {
		r.Outbox.mu.Lock()
	}
	overflow, err := r.admit(spill)
	if err != nil {
		r.Outbox.mu.Unlock()
		return nil, mode, err
	}
	q, ring := r.Pair, r.Outbox.ring
	if ring != nil && q.queue.Len() == 0 && q.spent < q.limit && ring.MakeRoom(size) {
		return ring.Reserve(size), inRing, nil
	}
	var record unsafe.Pointer
	if q.tail != nil {
		record = q.append(size)
	}
	switch {
	case mode != Adaptive:
	case q.starved: // whatever frees the front of the queue also has it pushed
		mode = alreadyDue
	case record == nil && q.tail != nil:
		mode = ByTimer
	case q.pushDue:
		mode = alreadyDue
	}
	if record == nil {
		q.renewTail()
		record = q.append(size)
	}
	q.extendRun()
	q.spill(overflow, size)
	return record, mode, nil
}

// append returns the address of size bytes at the end of the tail, or nil if they do not fit.
func (q *Pair) append(size int) unsafe.Pointer {
	return unsafe.Pointer(unsafe.SliceData(q.tail.Append(size)))
}

// Post sends a control record whose body, of at most wire.MaxControl bytes, is first
// and then second. If there is a second, the length of first is a multiple of 8.
// Control records keep their order among themselves.
func (o *Outbox) Post(h wire.Head, first, second []byte, mode Mode) error {
	if len(second) == 0 {
		first, second = nil, first
	}
	return o.Control.Send(h.WithLen(len(first)), 0, first, second, nil, mode)
}

// PostBehind is Post for a record that is about one of the route's messages. A control
// record overtakes what is queued, so if anything is, a copy also follows that.
func (r *Route) PostBehind(h wire.Head, id uint64) {
	o, record := r.Outbox, wire.AppendWords(nil, uint64(h.WithLen(8)), id)
	o.mu.Lock()
	if r.Pair.queue.Len() > 0 {
		r.Pair.enqueue(entry{record: record})
	}
	o.mu.Unlock()
	_ = o.Post(h, record[wire.HeadSize:], nil, Adaptive) // a dead peer needs none
}

// admit decides whether a message may enter the route's queue. It returns the overflow
// if the message spills into it.
func (r *Route) admit(spill Spill) (overflow *Overflow, _ error) {
	o, q := r.Outbox, r.Pair
	switch {
	case o.err != nil:
		return nil, o.err
	case r.closed != nil:
		return nil, r.closed
	case q.spent < q.ceiling:
	default:
		o.stats.CreditStalls++
		if spill != nil {
			overflow = spill()
		}
		if overflow == nil {
			return nil, errs.ErrNoCredit
		}
		if overflow.Bytes() >= overflow.Cap {
			return nil, errs.ErrOverflow
		}
		o.stats.Spilled++
	}
	r.bind()
	return overflow, nil
}

// putHead encodes a record's head, and its id if it has one. It returns the offset of the
// header, whose address would lie outside a buffer that an empty record ends. Encoding uses
// addresses, since bounds checks would add a tenth to a send.
func putHead(record unsafe.Pointer, h wire.Head, id uint64) int {
	*(*wire.Head)(record) = h
	if !h.Has(wire.HasID) {
		return wire.HeadSize
	}
	*(*uint64)(unsafe.Add(record, wire.HeadSize)) = id
	return wire.HeadSize + 8
}

// putBody encodes a header, and behind its padding a payload. Inlined, it would have
// every send save its variables on the stack.
//
//go:noinline
func putBody(record unsafe.Pointer, at int, header, payload []byte) {
	body := unsafe.Slice((*byte)(record), at+wire.Pad(len(header))+len(payload))[at:]
	if len(header) > 0 {
		copy(body, header)
	}
	copy(body[wire.Pad(len(header)):], payload)
}

// attention returns what a record asks of a ring's reader.
func attention(h wire.Head) transport.Attention {
	if h.Has(wire.Quiet) {
		return transport.Any
	}
	return transport.Urgent
}
