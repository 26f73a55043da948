package dispatch

import (
	"context"
	"runtime/pprof"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// An endpoint's state. Whoever takes it out of idle is the endpoint's owner.
const (
	idle       uint32 = iota
	running           // with an empty inbox
	backlogged        // set under mu; the owner must look at the inbox before it lets go
)

// An endpoint whose backlog ran in less than quickRun is no longer slow.
const quickRun = 100 * time.Microsecond

// Endpoint runs its plain handlers one at a time. When it is idle, the poller
// claims it and runs them in the buffer that they were read into. Otherwise
// messages are copied to its inbox, which a goroutine of its own drains. So the
// reader never waits for an endpoint, and credit bounds the inbox.
type Endpoint struct {
	Name string
	// Overflow is what its handlers have sent without credit.
	Overflow xmit.Overflow

	d       *Dispatcher
	labels  context.Context
	drainer func() // drain, bound once

	fault           error       // why it could not be made
	declared        atomic.Bool // the program has made it, and not freed it
	handlers, flows int         // that lead to it, under the dispatcher's mu

	state       atomic.Uint32
	owner       cpu.Word             // the goroutine, while it runs the program's code
	current     cpu.Pointer[Handler] // the last to have run; nil for Do
	begun       cpu.Word             // counts messages and calls of Do
	slow        atomic.Bool          // its handlers run long, so the poller leaves them alone
	interrupted atomic.Bool          // the owner must call pause before the next message

	// Only the owner uses these. They outlive a handler's panic or Goexit.
	work     queue
	next     position // in work, of the first message that has not begun
	delivery Delivery
	vain     vainWaits
	byPoller bool        // the owner is the poller
	last     *concurrent // which then runs this, after it has let go

	mu      sync.Mutex
	inbox   queue
	tickets []ticket

	large, largeOfClients budget

	credit  sync.Mutex // orders the credits that say to hold with those that lift it
	holding []*flow

	contexts   [turns]context.Context // for plain handlers
	inspection inspection
}

func newEndpoint(d *Dispatcher, name string) *Endpoint {
	e := &Endpoint{Name: name, d: d}
	e.labels = pprof.WithLabels(poller.Role(d.cfg.Context, "endpoint"), pprof.Labels("gex.endpoint", name))
	e.drainer = e.drain
	e.makeContexts()
	e.Overflow.Cap = int64(d.cfg.MaxOverflow)
	e.Overflow.HighMark = min(e.Overflow.Cap/4, int64(d.cfg.Window))
	e.Overflow.Drained = e.liftHolds
	return e
}

// Declared says whether the program has made the endpoint, and not freed it.
func (e *Endpoint) Declared() bool { return e.declared.Load() }

// Running returns whether a plain handler or Do runs now, and if a handler, which.
func (e *Endpoint) Running() (h *Handler, running bool) { return e.current.Load(), e.owner.Load() != 0 }

// Begun returns how many messages and calls of Do the endpoint has begun.
func (e *Endpoint) Begun() uint64 { return e.begun.Load() }

// Backlog returns the bytes of the messages in the inbox.
func (e *Endpoint) Backlog() (bytes int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, b := range e.inbox.batches {
		bytes += len(b.records)
	}
	return bytes
}

// claim says whether the poller of this pass will run e's next messages itself.
func (e *Endpoint) claim(pass *poller.Pass) bool {
	if pass.Work != nil {
		return pass.Work == e
	}
	claimed := pass.MayRun && !e.slow.Load() && e.state.CompareAndSwap(idle, running)
	if claimed {
		pass.Work = e
	}
	return claimed
}

// wakeLocked makes sure that an owner looks at the inbox.
func (e *Endpoint) wakeLocked() {
	was := e.state.Swap(backlogged)
	if was == idle {
		go e.drainer()
	}
}

// Run implements poller.Work.
func (e *Endpoint) Run(goroutine uint64) (rest poller.Work) {
	e.byPoller = true
	for !e.runWork(goroutine) {
	}
	if e.last != nil {
		rest, e.last = e.last, nil
	}
	e.letGo()
	return rest
}

// Overdue implements poller.Work.
func (e *Endpoint) Overdue() { e.slow.Store(true) }

// letGo ends the caller's ownership. If something has come meanwhile, the endpoint's
// own goroutine takes over.
func (e *Endpoint) letGo() {
	if e.state.CompareAndSwap(running, idle) {
		e.d.cfg.Progress.Wake()
	} else {
		go e.drainer()
	}
}

// drain owns the endpoint until it has nothing left to do.
func (e *Endpoint) drain() {
	pprof.SetGoroutineLabels(e.labels)
	e.byPoller = false
	for {
		if len(e.work.batches) > 0 {
			start := e.d.cfg.Clock.Now()
			for !e.runWork(cpu.Goroutine()) {
			}
			e.slow.Store(e.d.cfg.Clock.Now()-start > quickRun+e.d.Slack)
		}
		e.lendToTickets()
		if !e.takeInbox() {
			e.d.cfg.Progress.Wake()
			return
		}
	}
}

// takeInbox makes the inbox the owner's work. If there is nothing to do, it leaves
// the endpoint idle and returns false.
func (e *Endpoint) takeInbox() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.inbox.batches) == 0 && len(e.tickets) == 0 {
		e.state.Store(idle)
		return false
	}
	e.work, e.inbox = e.inbox, e.work
	for _, b := range e.work.batches {
		if b.large == 0 {
			b.flow.backlog -= len(b.records)
		}
	}
	return true
}
