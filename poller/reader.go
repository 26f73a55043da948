package poller

import (
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"time"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller/internal/pace"
	"github.com/activemsg/activemsg/xmit"
)

// A Pass is what the reader lends to a receiver for one read, and what it gets back.
type Pass struct {
	// Buffer is scratch space. If the receiver leaves Work, it is that work's until it ends.
	Buffer []byte
	// MayRun says whether the receiver may leave Work.
	MayRun bool
	Work   Work
	// The receiver adds what it has found.
	pace.Found

	goroutine uint64 // the poller's
}

// passSize holds the largest frame, behind what is left of a fragment's padding.
const passSize = wire.MaxFrame + 4*wire.SealSize

// Work is handlers that the poller runs where it read their messages.
type Work interface {
	// Run is told the identity of the goroutine that calls it. It may leave a rest, which
	// must run as if on a goroutine of its own, is told no identity, and leaves nothing.
	Run(goroutine uint64) (rest Work)
	// Overdue says that reading has passed on during Run. A rest hears that at once, from
	// any goroutine, and other work after Run.
	Overdue()
}

// run is the poller's goroutine. It starts as the reader.
func (p *Poller) run() {
	pprof.SetGoroutineLabels(p.labels)
	pass := &Pass{Buffer: make([]byte, passSize), MayRun: true, goroutine: cpu.Goroutine()}
	p.role.poller.Store(pass.goroutine)
	for p.readAndRun(pass) {
		pending := p.release(false)
		if !pending {
			p.parks.Inc()
			p.set.Park()
		}
		if !p.acquire() {
			return
		}
	}
}

// readAndRun reads and runs handlers until it is time to park. It returns false if the
// goroutine is no longer the poller.
func (p *Poller) readAndRun(pass *Pass) bool {
	p.begin(pace.Poller)
	p.links.attend(transport.Polling)
	p.links.pollSet()
	for !p.role.stopping.Load() {
		interest := p.role.interest.Load()
		if !p.makePass(pass) {
			if !p.pacer.Expects(interest > 0) || !p.missed() {
				return true
			}
			continue
		}
		if pass.Work != nil && !p.runClaimed(pass) {
			return false
		}
		left := p.role.interest.Load()
		pass.WokeWaiter = left < interest
		p.hit(pass.Found)
		if pass.WokeWaiter && p.pacer.Expects(left > 0) {
			runtime.Gosched() // the waiter that was woken is in this P's queue
		}
	}
	p.role.word.Fence(nobody)
	return false
}

// begin starts a goroutine's time as the reader. The hit that ended a wait is noted only now,
// so that it comes after that waiter's next request, and does not delay it.
func (p *Poller) begin(role pace.Role) {
	if p.answered {
		p.answered = false
		p.hit(pace.Found{})
	}
	p.pacer.Begin(role)
}

// makePass does what is waiting to be done, up to one read that
// finds something. It says whether there was anything.
func (p *Poller) makePass(pass *Pass) (progress bool) {
	pass.Found = pace.Found{}
	if p.tasks.pending.Load() {
		p.tasks.run()
	}
	progress = p.injector.anyDue.Load() && p.pushDue(xmit.ByReader) > 0
	progress = len(p.injector.blocked) > 0 && p.retry(false) || progress
	return p.links.read(pass) || progress
}

// runClaimed runs handlers. It returns false if reading has passed on meanwhile.
func (p *Poller) runClaimed(pass *Pass) bool {
	work := pass.Work
	pass.Work = nil
	mark := p.enterHandler()
	rest := work.Run(pass.goroutine)
	stillReader := p.role.word.CompareAndSwap(mark, poller)
	if !stillReader {
		work.Overdue()
	}
	switch {
	case rest == nil:
	case stillReader && !cpu.LockedToThread():
		return p.runRest(rest)
	default:
		go rest.Run(0)
	}
	return stillReader
}

// enterHandler lets reading pass on from the poller. It returns the role's word until then.
func (p *Poller) enterHandler() (mark uint64) {
	r := &p.role
	r.works.Add(1)
	mark = r.works.Load()<<roleBits | inHandler
	r.word.Store(mark)
	p.injector.wakeIfDue()
	if !p.monitor.ticking.Load() {
		p.startMonitor()
	}
	return mark
}

// runRest is runClaimed for a rest. What that has done to the goroutine must end with it. So
// if it has left the goroutine locked to its thread, both end, and a new poller takes over.
func (p *Poller) runRest(rest Work) (stillReader bool) {
	p.rest = rest
	mark := p.enterHandler()
	defer func() {
		if !stillReader { // as after Goexit
			p.handOver(mark)
		}
	}()
	rest.Run(0)
	if cpu.LockedToThread() || !p.role.word.CompareAndSwap(mark, poller) {
		return false
	}
	p.rest = nil
	pprof.SetGoroutineLabels(p.labels)
	debug.SetPanicOnFault(false)
	return true
}

// missed follows a pass that found nothing. It returns false when it is time to park.
func (p *Poller) missed() bool {
	timed, pause := p.pacer.Miss()
	if !timed {
		if pause {
			cpu.Pause()
		}
		return true
	}
	now := p.cfg.Clock.Now()
	steps := p.pacer.Idle(now)
	if steps&pace.Park != 0 {
		return false
	}
	if p.pacer.Socket {
		p.links.setWakeups(false)
	}
	p.take(steps, now)
	return true
}

// hit follows a pass that found something.
func (p *Poller) hit(found pace.Found) {
	timed, backoff := p.pacer.Hit(found)
	if timed {
		now := p.cfg.Clock.Now()
		p.take(p.pacer.Busy(now), now)
	}
	if backoff > 0 {
		for until := p.cfg.Clock.Now() + backoff; p.cfg.Clock.Now() < until; {
			cpu.Pause()
		}
	}
}

// take takes the steps that the pacer has asked for.
func (p *Poller) take(steps pace.Steps, now time.Duration) {
	if steps&pace.Yield != 0 {
		cpu.Yield()
		p.pacer.Yielded(now, p.cfg.Clock.Now()-now)
	}
	if steps&pace.PollSet != 0 {
		p.links.pollSet()
	}
	if steps&pace.DropIdle != 0 {
		p.links.dropIdle()
	}
	if steps&pace.Count == 0 {
		return
	}
	step := p.pacer.Counted(now, p.guest.count())
	if step == 0 {
		return
	}
	before := cpuTime()
	if step == pace.Gosched {
		runtime.Gosched()
	} else {
		p.guest.runNetpoll()
	}
	p.pacer.Gave(now, p.cfg.Clock.Now()-now, cpuTime()-before)
}
