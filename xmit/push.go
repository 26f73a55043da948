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
	// full: the caller, even in a burst, because a buffer's worth is waiting.
	full
)

const (
	// burstGap: a send this soon after a write, with nothing heard from the peer
	// in between, belongs to a burst. A write costs about as much.
	burstGap = 5 * time.Microsecond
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
	case mode == full, mode == Now && !p.scheduled && !p.bursting():
		p.stats.Immediate++
		p.lastHeard = p.Heard.Load()
		p.push(false)
		p.lastPush = p.env.Clock.Now()
	default:
		p.schedule(mode != Polled)
	}
	p.unlock()
}

func (p *Peer) bursting() bool {
	return p.direct == nil && p.Heard.Load() == p.lastHeard && p.env.Clock.Now()-p.lastPush < burstGap
}

func (p *Peer) schedule(inject bool) {
	if !p.scheduled {
		p.scheduled = true
		p.env.Scheduler.Ready(p, inject)
	}
}

// Push answers Scheduler.Ready; polled says that the rank's reader calls it.
func (p *Peer) Push(polled bool) {
	p.mu.Lock()
	p.scheduled = false
	p.push(polled)
	p.unlock()
}

// Flush writes what it can on the caller's goroutine.
func (p *Peer) Flush() {
	p.mu.Lock()
	p.launch(full)
}

// Retry answers Scheduler.Refused, on the rank's reader. It pushes if a link has
// room again. If none has, and wake is set, the wait set will say when.
func (p *Peer) Retry(wake bool) (progress, last bool) {
	p.mu.Lock()
	defer p.unlock()
	// A goroutine that is pushing will report a refusal of its own.
	last = p.pushing || !slices.ContainsFunc(p.writers, (*writer).holdsFrame)
	if !last && slices.ContainsFunc(p.writers, func(w *writer) bool { return w.holdsFrame() && w.link.Room(wake) }) {
		p.push(true)
		progress, last = true, !slices.ContainsFunc(p.writers, (*writer).holdsFrame)
	}
	p.critical = !last
	return progress, last
}

// push writes frames until none is left, the links refuse, or it has done its
// share. It holds mu, except while a link reads a frame.
func (p *Peer) push(polled bool) {
	if p.pushing || len(p.writers) == 0 {
		return
	}
	p.pushing, p.direct = true, nil
	more, refused := true, uint64(0) // a bit for each writer
	for round := 0; more && round < pushRounds; round++ {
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
	p.pushing = false
	if p.err != nil {
		return
	}
	if refused != 0 {
		p.stats.Refusals++
		if !p.critical {
			p.critical = true
			p.env.Scheduler.Refused(p, polled)
		}
	}
	if more {
		p.schedule(!polled)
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
	p.writing = nil
	p.wrote.Broadcast()
	if err != nil {
		go p.env.Fail(p.Rank, err)
	}
	if t := w.transfer; w.holdsFrame() {
		if t != nil && t.cancelled {
			w.detach()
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
