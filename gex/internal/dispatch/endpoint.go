package dispatch

import (
	"context"
	"runtime/pprof"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/fifo"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// An endpoint's state. Whoever takes it out of idle owns the endpoint.
const (
	idle       uint32 = iota
	running           // with an empty inbox
	backlogged        // set under mu; the owner must look at the inbox before it lets go
)

// quickRun: an endpoint whose backlog ran faster than this is no longer slow.
const quickRun = 100 * time.Microsecond

// Endpoint runs its plain handlers one at a time. When it is idle, the poller
// claims it and runs them in the buffer that they were read into. Otherwise
// messages are copied to its inbox, which a goroutine of its own drains. So the
// reader never waits for an endpoint, and credit bounds the inbox.
type Endpoint struct {
	Name  string
	ID    int
	Fault error // why it cannot be used
	// Overflow is what its handlers have sent without credit.
	Overflow xmit.Overflow

	d        *Dispatcher
	labels   context.Context
	drainer  func() // drain, bound once
	state    atomic.Uint32
	owner    cpu.Word                // the goroutine, while it runs the program's code
	current  atomic.Pointer[Handler] // the last to have run; nil for Do
	slow     atomic.Bool             // its handlers run long, so the poller leaves them alone
	summoned atomic.Bool             // the owner has a duty before the next message

	// The owner's. They outlive a handler's panic or Goexit.
	work     []batch
	next     int
	lone     lone
	delivery Delivery
	stuckAt  int64 // the size at which the overflow last stopped draining
	inVain   uint  // waits in a row in which it did not
	turns    uint  // calls of Do and repayments of credit, for Position

	mu      sync.Mutex
	inbox   fifo.Queue[batch]
	tickets []*ticket
	large   budget

	credit sync.Mutex // orders the credits that say Hold with those that lift it
	held   []*Flow
}

// batch is messages from one flow to one handler, all with the same flags.
type batch struct {
	flow    *Flow
	handler *Handler
	records []byte
	taken   int              // the records before it have begun to run
	buffer  *bytepool.Buffer // holds them, unless the poller's does
	// If large is not 0, it is the head of the one message, records is its body,
	// or nil if it was cancelled, and size is that of its payload.
	large wire.Head
	size  int
}

func newEndpoint(d *Dispatcher, name string) *Endpoint {
	e := &Endpoint{Name: name, d: d}
	e.labels = pprof.WithLabels(poller.Role(d.cfg.Context, "endpoint"), pprof.Labels("gex.endpoint", name))
	e.drainer, e.delivery.Context, e.lone.Endpoint = e.drain, d.cfg.Context, e
	e.Overflow.Cap = int64(d.cfg.OverflowLimit)
	e.Overflow.HighMark = min(e.Overflow.Cap/4, int64(d.cfg.Window))
	e.Overflow.Drained = e.liftHolds
	return e
}

// Running returns whether a plain handler or Do runs now, and if a handler, which.
func (e *Endpoint) Running() (h *Handler, running bool) { return e.current.Load(), e.owner.Load() != 0 }

// claim says whether the turn's poller will run e's next messages itself.
func (e *Endpoint) claim(t *poller.Turn) bool {
	if t.Work != nil {
		claimed, _ := t.Work.(*Endpoint)
		return claimed == e
	}
	if e.take(t) {
		t.Work = e
	}
	return t.Work != nil
}

// take makes the turn's poller the owner, if it may be. The turn has no Work yet.
func (e *Endpoint) take(t *poller.Turn) bool {
	return t.MayRun && !e.slow.Load() && e.state.CompareAndSwap(idle, running)
}

// wakeLocked makes sure that an owner looks at the inbox.
func (e *Endpoint) wakeLocked() {
	if e.state.Swap(backlogged) == idle {
		go e.drainer()
	}
}

// Run implements poller.Work.
func (e *Endpoint) Run() {
	for !e.runWork() {
	}
	e.letGo()
}

// Overdue implements poller.Work.
func (e *Endpoint) Overdue() { e.slow.Store(true) }

func (e *Endpoint) letGo() {
	if e.state.CompareAndSwap(running, idle) {
		e.d.cfg.Eased.Wake()
	} else {
		go e.drainer()
	}
}

// drain owns the endpoint until it has nothing left to do.
func (e *Endpoint) drain() {
	pprof.SetGoroutineLabels(e.labels)
	for {
		if len(e.work) > 0 {
			start := e.d.cfg.Clock.Now()
			for !e.runWork() {
			}
			e.slow.Store(e.d.cfg.Clock.Now()-start > quickRun)
		}
		e.serveTickets()
		e.mu.Lock()
		if e.inbox.Len() == 0 && len(e.tickets) == 0 {
			e.state.Store(idle)
			e.mu.Unlock()
			e.d.cfg.Eased.Wake()
			return
		}
		for e.inbox.Len() > 0 && len(e.work) < 64 {
			b := e.inbox.Pop()
			if b.large == 0 {
				b.flow.backlog -= len(b.records)
			}
			e.work = append(e.work, b)
		}
		e.mu.Unlock()
	}
}

// runWork runs the work, and returns false if a panic cut it short.
func (e *Endpoint) runWork() (returned bool) {
	e.owner.Store(cpu.Goroutine())
	defer func() {
		if e.owner.Store(0); !returned {
			survive(e, recover())
		}
	}()
	for ; e.next < len(e.work); e.next++ {
		b := &e.work[e.next]
		e.runBatch(b)
		if b.buffer != nil {
			b.buffer.Free()
			b.buffer = nil
		}
	}
	e.work, e.next = e.work[:0], 0
	return true
}

// survive follows a handler that did not return, with what recover gave.
func survive[V comparable](e *Endpoint, recovered V) {
	e.delivery.conclude(poller.Mishap(recovered))
	var none V
	if recovered == none { // Goexit: another goroutine takes over, with this one's buffer
		go e.drainer()
	}
}
