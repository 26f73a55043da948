package xmit

import (
	"slices"
	"time"
)

// Mode says who writes what a call has queued.
type Mode uint8

const (
	// Adaptive has the caller write, or the injector if the caller is sending in a burst.
	Adaptive Mode = iota
	// Immediate has the caller write, even in what looks like a burst.
	Immediate
	// ByInjector leaves it to the injector. The caller has more to send.
	ByInjector
	// ByReader leaves it to the reader's next pass. The caller is the reader, or waits next.
	ByReader
	// ByTimer has the caller write the buffer that it has filled. It is likely to fill
	// the next soon, so the rest waits a fraction of a millisecond for that.
	ByTimer
	notDue     // no push is scheduled
	alreadyDue // a push that is scheduled takes the record too
	inRing     // the record is in a ring, and needs no push
)

const (
	// A send within burstGap of a write, with nothing heard from the peer in between,
	// belongs to a burst. A write costs about as much.
	burstGap = 5 * time.Microsecond
	// A send within answerGap of a write cannot be the answer to what was heard since.
	answerGap = 700 * time.Nanosecond
	// Buffers that fill within fillGap of each other are filling fast.
	fillGap = 500 * time.Microsecond
	// While they fill within deferGap, a link may keep mostDeferredFills back to write them together.
	deferGap, mostDeferredFills = 40 * time.Microsecond, 7
	// pushRounds bounds the writes that one push makes to each link.
	pushRounds = 4
)

func (o *Outbox) pushAndUnlock(mode Mode) {
	o.arrangePush(mode)
	o.unlock()
}

// arrangePush sees to it that what is queued gets written. In the modes in which the
// caller writes, mu is free during each write.
func (o *Outbox) arrangePush(mode Mode) {
	switch {
	case o.err != nil, o.pushing:
	case len(o.writers) == 1 && o.writers[0].holdsFrame(): // the link is full, and Retry goes on from there
	case len(o.writers) == 0:
		if !o.dialled {
			o.dialled = true
			go o.env.Connect(o.Rank)
		}
	case mode == ByTimer:
		o.pushFullBuffer()
	case mode == Immediate, mode == Adaptive && !o.inBurst():
		o.stats.Immediate++
		o.push(pushRounds, ByInjector)
	case mode == Adaptive:
		o.schedule(o.burstMode())
	default:
		o.schedule(mode)
	}
}

// inBurst says whether a send is better batched than written at once.
func (o *Outbox) inBurst() bool {
	heard := o.Heard.Load() != o.lastHeard
	if o.due != notDue {
		return o.due != ByTimer || !heard
	}
	gap := o.env.Clock.Now() - o.lastPush
	return o.ring == nil && gap < burstGap && (!heard || gap < answerGap)
}

// burstMode says who writes the end of a burst.
func (o *Outbox) burstMode() Mode {
	if o.fillTime < fillGap && o.lastPush-o.lastFull < fillGap {
		return ByTimer
	}
	return ByInjector
}

func (o *Outbox) pushFullBuffer() {
	now := o.env.Clock.Now()
	o.fillTime, o.lastFull = now-o.lastFull, now
	o.stats.Immediate++
	o.push(1, o.burstMode())
	if o.due == ByTimer && o.err == nil {
		o.env.Scheduler.Postpone()
	}
}

// schedule leaves a push to others. One that waits for the timer is brought
// forward if something more urgent comes.
func (o *Outbox) schedule(mode Mode) {
	if o.due == notDue || o.due == ByTimer && mode != ByTimer {
		o.due = mode
		o.env.Scheduler.Schedule(o, mode)
	}
}

// Push answers Scheduler.Schedule. rest says who goes on if it leaves something.
func (o *Outbox) Push(rest Mode) {
	o.mu.Lock()
	o.due = notDue
	o.push(pushRounds, rest)
	o.unlock()
}

// Flush writes what it can on the caller's goroutine.
func (o *Outbox) Flush() {
	o.mu.Lock()
	o.pushAndUnlock(Immediate)
}

// Retry answers Scheduler.Blocked, on the rank's reader. It pushes if a link has
// room again. If none has, and wake is set, the wait set will say when.
func (o *Outbox) Retry(wake bool) (progress, last bool) {
	o.mu.Lock()
	defer o.unlock()
	// A goroutine that is pushing will report a full link itself.
	last = o.pushing || !o.holdsFrame()
	if !last && slices.ContainsFunc(o.writers, func(w *writer) bool { return w.holdsFrame() && w.link.Room(wake) }) {
		o.push(pushRounds, ByReader)
		progress, last = true, !o.holdsFrame()
	}
	o.blocked = !last
	return progress, last
}

// push writes frames until none is left, the links are full, or it has done its
// rounds; rest says who goes on then. It holds mu, except while a link reads a frame.
func (o *Outbox) push(rounds int, rest Mode) {
	if o.pushing || len(o.writers) == 0 {
		return
	}
	o.pushing, o.ring, o.lastHeard = true, nil, o.Heard.Load()
	more, full := true, uint64(0) // a bit for each writer
	for round := 0; more && round < rounds; round++ {
		more = false
		for i := 0; i < len(o.writers) && o.err == nil; i++ {
			w := o.writers[i]
			switch {
			case full&(1<<i) != 0:
				continue
			case w.holdsFrame() || o.compose(w, i == 0):
				switch whole := o.writeUnlocked(w, i == 0 && o.mayDefer(w, rest)); {
				case !whole:
					full |= 1 << i
				case w.deferred > 0 && rest != ByTimer:
					i-- // the round's write is still to come
				case i == 0 && w.deferred == 0:
					o.frames++
				}
			case len(w.loans) == 0:
				continue
			case w.graceEnds == 0 && w.deservesGrace():
				o.beginGrace(w)
			case o.env.Clock.Now() < w.graceEnds:
				continue
			default:
				o.copyLoansUnlocked(w)
			}
			more = true // the lock was free, so look again
		}
	}
	o.endConfirmedLoans()
	o.pushing, o.lastPush = false, o.env.Clock.Now()
	if o.heartbeatDue.Load() {
		o.heartbeatDue.Store(false)
	}
	o.Pushed.Wake()
	if o.err != nil {
		return
	}
	if full != 0 {
		o.stats.Refusals++
		if !o.blocked {
			o.blocked = true
			o.env.Scheduler.Blocked(o)
		}
	}
	if more {
		o.schedule(rest)
	}
	if main := o.writers[0]; !main.holdsFrame() && len(o.replacements) == 0 && !o.checksum {
		o.ring = main.link.RingWriter()
	}
}

// mayDefer says whether w's link may write its frame together with the next, because that
// is queued, or is likely to be in a moment. If none comes, a receipt takes its place. On TCP
// this more than doubles the rate of 4 KiB puts, and adds a third to that of 32 KiB messages.
func (o *Outbox) mayDefer(w *writer, rest Mode) bool {
	if w.link.Borrower() == nil || w.receiptsOnly || w.switching {
		return false
	}
	if rest == ByTimer {
		return o.fillTime < deferGap && w.deferred < mostDeferredFills
	}
	return o.active.Len()+o.unordered.Len() > 0
}

// writeUnlocked offers w's frame to its link, and says whether all of it went. It
// releases mu meanwhile.
func (o *Outbox) writeUnlocked(w *writer, mayDefer bool) bool {
	o.writing = w
	o.mu.Unlock()
	w.seal()
	lent, err := w.write(o.env, mayDefer)
	o.mu.Lock()
	if lent != 0 {
		w.lent(lent)
	}
	o.writing = nil
	o.wrote.Broadcast()
	if w.recalled {
		w.recalled = false
		w.transfer.recall()
	}
	if err != nil {
		go o.env.Fail(o.Rank, err)
	}
	if w.holdsFrame() {
		return false
	}
	if w.switching && o.err == nil {
		w.closeLink()
		w.link, o.replacements = o.replacements[0], o.replacements[1:]
	}
	w.release(nil)
	return true
}
