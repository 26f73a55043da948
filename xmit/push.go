package xmit

import (
	"slices"
	"time"

	"github.com/activemsg/activemsg/internal/transport"
)

// Mode says who writes what a call has queued.
type Mode int

const (
	// Now has the caller write, or the injector if the caller is sending in a burst.
	Now Mode = iota
	// Soon leaves it to the injector. The caller has more to send.
	Soon
	// Polled leaves it to the next poll. The caller is the rank's reader, or waits next.
	Polled
	// Streamed has the caller write the buffer that it has filled. It is likely to
	// fill the next soon, so the rest waits a fraction of a millisecond for that.
	Streamed
	// AtOnce has the caller write, even in what looks like a burst.
	AtOnce
)

const (
	// burstGap: a send this soon after a write, with nothing heard from the peer
	// in between, belongs to a burst. A write costs about as much.
	burstGap = 5 * time.Microsecond
	// answerGap: a send sooner than this cannot be the answer to what was heard.
	answerGap = 700 * time.Nanosecond
	// streamGap: buffers that fill within this time of each other are a stream.
	streamGap = 500 * time.Microsecond
	// pushRounds bounds the frames that one push writes to each link.
	pushRounds = 4
)

// launch sees to it that what is queued gets written, and releases mu.
func (p *Peer) launch(mode Mode) {
	switch {
	case p.err != nil, p.pushing:
	case len(p.writers) == 1 && p.writers[0].holdsFrame(): // the peer is critical, and Retry goes on from there
	case len(p.writers) == 0:
		if !p.dialled {
			p.dialled = true
			go p.env.Connect(p.Rank)
		}
	case mode == Streamed:
		p.stream()
	case mode == AtOnce, mode == Now && p.idle():
		p.stats.Immediate++
		p.push(pushRounds, Soon)
	case mode == Now:
		p.schedule(p.burstMode())
	default:
		p.schedule(mode)
	}
	p.unlock()
}

// idleWriter returns the main link's writer, if it could start a frame now and
// no control record is waiting for one.
func (p *Peer) idleWriter() *writer {
	if p.pushing || p.next != nil || len(p.writers) == 0 || p.writers[0].holdsFrame() || !p.control.empty() {
		return nil
	}
	return p.writers[0]
}

// idle says whether a send is better written at once than batched.
func (p *Peer) idle() bool {
	heard := p.Heard.Load() != p.lastHeard
	if p.scheduled {
		return p.streamed && heard
	}
	gap := p.env.Clock.Now() - p.lastPush
	return p.direct != nil || gap >= burstGap || heard && gap >= answerGap
}

func (p *Peer) burstMode() Mode {
	if p.streaming && p.lastPush-p.lastFull < streamGap {
		return Streamed
	}
	return Soon
}

func (p *Peer) stream() {
	now := p.env.Clock.Now()
	p.streaming, p.lastFull = now-p.lastFull < streamGap, now
	p.stats.Immediate++
	if p.push(1, p.burstMode()); p.streamed && p.err == nil {
		p.env.Scheduler.Streaming()
	}
}

// schedule leaves a push to others. The wait of a Streamed one ends early if
// something more urgent comes.
func (p *Peer) schedule(mode Mode) {
	if !p.scheduled || p.streamed && mode != Streamed {
		p.scheduled, p.streamed = true, mode == Streamed
		p.env.Scheduler.Ready(p, mode)
	}
}

// Push answers Scheduler.Ready; polled says that the rank's reader calls it.
func (p *Peer) Push(polled bool) {
	p.mu.Lock()
	p.scheduled, p.streamed = false, false
	if polled {
		p.push(pushRounds, Polled)
	} else {
		p.push(pushRounds, Soon)
	}
	p.unlock()
}

// Flush writes what it can on the caller's goroutine.
func (p *Peer) Flush() {
	p.mu.Lock()
	p.launch(AtOnce)
}

// Retry answers Scheduler.Refused, on the rank's reader. It pushes if a link has
// room again. If none has, and wake is set, the wait set will say when.
func (p *Peer) Retry(wake bool) (progress, last bool) {
	p.mu.Lock()
	defer p.unlock()
	// A goroutine that is pushing will report a refusal of its own.
	last = p.pushing || !slices.ContainsFunc(p.writers, (*writer).holdsFrame)
	if !last && slices.ContainsFunc(p.writers, func(w *writer) bool { return w.holdsFrame() && w.link.Room(wake) }) {
		p.push(pushRounds, Polled)
		progress, last = true, !slices.ContainsFunc(p.writers, (*writer).holdsFrame)
	}
	p.critical = !last
	return progress, last
}

// push writes frames until none is left, the links refuse, or it has done its
// rounds; rest says who goes on then. It holds mu, except while a link reads a frame.
func (p *Peer) push(rounds int, rest Mode) {
	if p.pushing || len(p.writers) == 0 {
		return
	}
	p.pushing, p.direct, p.lastHeard = true, nil, p.Heard.Load()
	more, refused := true, uint64(0) // a bit for each writer
	for round := 0; more && round < rounds; round++ {
		more = false
		for i := 0; i < len(p.writers) && p.err == nil; i++ {
			w := p.writers[i]
			if refused&(1<<i) != 0 || !w.holdsFrame() && !p.compose(w, i == 0) {
				continue
			}
			if !p.write(w) {
				refused |= 1 << i
			}
			more = true // the lock was free, so look again
		}
	}
	p.pushing, p.lastPush = false, p.env.Clock.Now()
	if p.err != nil {
		return
	}
	if refused != 0 {
		p.stats.Refusals++
		if !p.critical {
			p.critical = true
			p.env.Scheduler.Refused(p, rest == Polled)
		}
	}
	if more {
		p.schedule(rest)
	}
	if main := p.writers[0]; !main.holdsFrame() && p.next == nil && !p.checksum && p.admits(1) == 1 {
		p.direct, _ = main.link.(*transport.Ring)
	}
}

func (p *Peer) admits(n int) int {
	if p.env.Throttle != nil {
		return p.env.Throttle(n)
	}
	return n
}

// write offers w's frame to its link, and says whether all of it went.
func (p *Peer) write(w *writer) bool {
	p.writing = w
	p.mu.Unlock()
	err := w.write(p)
	p.mu.Lock()
	recalled := w.recalled
	p.writing, w.recalled = nil, false
	p.wrote.Broadcast()
	if err != nil {
		go p.env.Fail(p.Rank, err)
	}
	if w.holdsFrame() {
		if recalled {
			w.detach(p.env.Staging)
		}
		return false
	}
	if w.switching && p.err == nil {
		w.link.CloseWrite()
		w.link, p.next = p.next, nil
	}
	w.release(nil)
	return true
}
