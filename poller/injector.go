package poller

import (
	"runtime/pprof"
	"slices"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/fifo"
	"github.com/activemsg/activemsg/xmit"
)

// injector is the xmit.Scheduler. Ready peers are pushed by whoever comes
// first: the injector's goroutine, or the reader. Peers that a link refused are
// critical, and the reader's alone. No push blocks, so no peer stalls another.
type injector struct {
	wake        chan struct{}
	anyReady    atomic.Bool
	refusedAnew atomic.Bool

	queues  sync.Mutex
	ready   fifo.Queue[*xmit.Peer]
	refused []*xmit.Peer // not yet in critical

	critical []*xmit.Peer // the reader's own
}

// Ready implements xmit.Scheduler.
func (p *Poller) Ready(peer *xmit.Peer, mode xmit.Mode) {
	p.queues.Lock()
	p.ready.Push(peer)
	p.anyReady.Store(true)
	p.queues.Unlock()
	switch mode {
	case xmit.Polled:
	case xmit.Streamed:
		p.Streaming()
	default:
		p.announce()
	}
}

// Streaming implements xmit.Scheduler.
func (p *Poller) Streaming() {
	if p.leased.Load() {
		p.set.Kick() // putting the alarm off would leave the links unread
	} else {
		p.setAlarm(p.cfg.Clock.Now())
	}
}

// Refused implements xmit.Scheduler.
func (p *Poller) Refused(peer *xmit.Peer, polled bool) {
	p.queues.Lock()
	p.refused = append(p.refused, peer)
	p.refusedAnew.Store(true)
	p.queues.Unlock()
	if !polled {
		p.summon()
	}
}

// Starved implements xmit.Scheduler.
func (p *Poller) Starved(delta int) {
	if p.interest.Add(int64(delta)); delta > 0 {
		p.interested()
	}
}

// interested follows a rise of interest.
func (p *Poller) interested() {
	if p.reader.Load() == nobody && !p.alert.Load() {
		p.set.Kick()
	}
}

// announce wakes the injector if it has work.
func (p *Poller) announce() {
	if p.anyReady.Load() {
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
}

func (p *Poller) inject() {
	pprof.SetGoroutineLabels(Role(p.cfg.Labels, "injector"))
	for {
		select {
		case <-p.wake:
			p.pushReady(false)
			p.deferToReader()
		case <-p.done:
			return
		}
	}
}

// deferToReader leaves the rest of a long transfer to a reader that is polling
// anyway, so that it takes one core and not two. A reader announces what is
// ready after it has stopped polling.
func (p *Poller) deferToReader() {
	polling := func() bool { role := p.reader.Load(); return role == waiter || role == poller }
	if !polling() {
		return
	}
	select {
	case <-p.wake:
	default:
	}
	if !polling() {
		p.announce()
	}
}

// pushReady gives each ready peer one turn.
func (p *Poller) pushReady(polled bool) (progress bool) {
	p.queues.Lock()
	for n := p.ready.Len(); n > 0 && p.ready.Len() > 0; n-- {
		peer := p.ready.Pop()
		p.anyReady.Store(p.ready.Len() > 0)
		p.queues.Unlock()
		if peer.Push(polled); !polled {
			p.counters.injected.Inc()
		}
		progress = true
		p.queues.Lock()
	}
	p.queues.Unlock()
	return progress
}

// anyCritical says whether retry has anything to do.
func (p *Poller) anyCritical() bool { return len(p.critical) > 0 || p.refusedAnew.Load() }

// retry pushes the critical peers whose links have room again. With wake, it
// arms the others, and says whether one is not armed.
func (p *Poller) retry(wake bool) (progress bool) {
	if p.refusedAnew.Load() {
		p.queues.Lock()
		p.critical = append(p.critical, p.refused...)
		p.refused = p.refused[:0]
		p.refusedAnew.Store(false)
		p.queues.Unlock()
	}
	if len(p.critical) == 0 {
		return false
	}
	p.critical = slices.DeleteFunc(p.critical, func(peer *xmit.Peer) bool {
		pushed, last := peer.Retry(wake)
		if pushed {
			p.counters.retried.Inc()
			progress = progress || !wake || !last
		}
		return last
	})
	return progress
}
