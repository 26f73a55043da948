package poller

import (
	"runtime/pprof"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/fifo"
	"github.com/activemsg/activemsg/poller/internal/pace"
	"github.com/activemsg/activemsg/xmit"
)

// injector holds the pushes that senders have left. Those that are due are made by
// whoever comes first: the injector's goroutine, or the reader. Outboxes whose links
// were full are blocked, and only the reader retries them. No push waits, so no peer
// stalls another.
type injector struct {
	wake         chan struct{}
	anyDue       atomic.Bool // due is not empty
	newlyBlocked atomic.Bool // incoming is not empty

	mu       sync.Mutex
	due      fifo.Queue[*xmit.Outbox]
	incoming []*xmit.Outbox // not yet in blocked

	blocked []*xmit.Outbox // only the reader uses it
}

// Schedule implements xmit.Scheduler.
func (p *Poller) Schedule(o *xmit.Outbox, mode xmit.Mode) {
	in := &p.injector
	in.mu.Lock()
	in.due.Push(o)
	in.anyDue.Store(true)
	in.mu.Unlock()
	switch mode {
	case xmit.ByInjector:
		in.wakeIfDue()
	case xmit.ByTimer:
		p.Postpone()
	}
}

// Postpone implements xmit.Scheduler. Leaving the end of a stream to the timer gains a
// fifth in the rate of 80-byte messages on TCP.
func (p *Poller) Postpone() {
	if p.role.onTimer.Load() {
		p.set.Kick() // putting the timer off would leave the links unread
	} else {
		p.setTimer(p.cfg.Clock.Now())
	}
}

// setTimer has the poller woken after now, and within pace.TimerDelay. A tight loop
// keeps putting the timer off, so it fires only when the loop has ended.
func (p *Poller) setTimer(now time.Duration) {
	if p.timerDue.Load()-now < pace.TimerDelay/3 {
		p.timerDue.Store(now + pace.TimerDelay)
		p.set.KickAfter(pace.TimerDelay)
	}
}

// Blocked implements xmit.Scheduler.
func (p *Poller) Blocked(o *xmit.Outbox, byReader bool) {
	in := &p.injector
	in.mu.Lock()
	in.incoming = append(in.incoming, o)
	in.newlyBlocked.Store(true)
	in.mu.Unlock()
	if !byReader {
		p.needReader()
	}
}

// AwaitCredit implements xmit.Scheduler.
func (p *Poller) AwaitCredit(delta int) {
	p.role.interest.Add(int64(delta))
	if delta > 0 {
		p.needAlertReader()
	}
}

func (in *injector) wakeIfDue() {
	if in.anyDue.Load() {
		signal(in.wake)
	}
}

// inject is the injector's goroutine.
func (p *Poller) inject() {
	pprof.SetGoroutineLabels(Role(p.cfg.Labels, "injector"))
	for {
		select {
		case <-p.injector.wake:
			p.pushDue(false)
		case <-p.done:
			return
		}
	}
}

// pushDue pushes, once, each outbox that is due.
func (p *Poller) pushDue(byReader bool) (progress bool) {
	in := &p.injector
	in.mu.Lock()
	for n := in.due.Len(); n > 0 && in.due.Len() > 0; n-- {
		o := in.due.Pop()
		in.anyDue.Store(in.due.Len() > 0)
		in.mu.Unlock()
		if byReader {
			o.Push(xmit.ByReader)
		} else {
			o.Push(xmit.ByInjector)
			p.injected.Inc()
		}
		progress = true
		in.mu.Lock()
	}
	in.mu.Unlock()
	return progress
}

// anyBlocked says whether retry has anything to do.
func (in *injector) anyBlocked() bool { return len(in.blocked) > 0 || in.newlyBlocked.Load() }

// retry pushes the blocked outboxes whose links have room again, and says whether
// there was one. With wake, it has the others' links wake the poller, and says
// whether one is left that will not.
func (p *Poller) retry(wake bool) (progress bool) {
	in := &p.injector
	if in.newlyBlocked.Load() {
		in.mu.Lock()
		in.blocked = append(in.blocked, in.incoming...)
		in.incoming = in.incoming[:0]
		in.newlyBlocked.Store(false)
		in.mu.Unlock()
	}
	in.blocked = slices.DeleteFunc(in.blocked, func(o *xmit.Outbox) bool {
		pushed, last := o.Retry(wake)
		if pushed {
			p.retried.Inc()
			progress = progress || !wake || !last
		}
		return last
	})
	return progress
}
