// Package poller holds the runtime's goroutines, and decides when they spin and
// when they sleep. It is a part of the runtime, not for programs to call, and no
// promise of compatibility covers it.
//
// One goroutine at a time is the rank's reader: it polls the links, and retries
// the peers whose links refused. That is the poller, or a goroutine in Wait,
// which so gets its answer with no hand-over. Only the poller runs handlers, so
// a handler can neither end nor hold up a goroutine of the program. The injector
// writes what senders left behind, and the completer runs callbacks.
package poller

import (
	"context"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
)

// Config is what a Poller needs.
type Config struct {
	Clock cpu.Clock
	// Labels holds the pprof labels of the rank; each goroutine adds its role.
	Labels    context.Context
	Completer *Completer
	// InHandler says whether the calling goroutine is in a plain handler or Do.
	InHandler func() bool
	// Explain, if set, says what held up a wait whose deadline has expired.
	Explain func(Parked) string
}

// A Source is the receiving end of a link. Only the reader calls it.
type Source interface {
	// Read takes what has arrived, and says whether anything had.
	Read(t *Turn) bool
	// Close closes the link's read half, with cause if the set refused it.
	Close(cause error)
}

// Turn is what a reader lends to a source.
type Turn struct {
	// Buffer is scratch space. If Read leaves Work, it is that work's until it ends.
	Buffer []byte
	// MayRun says whether Read may leave Work.
	MayRun bool
	Work   Work
	// Read adds the messages it found, and sets Served if it did anything else
	// that no goroutine of this rank waits for.
	Messages int
	Served   bool
	Bytes    int // that the last Read took
}

// Work is handlers that the poller runs where it read their messages.
type Work interface {
	Run()
	// Overdue says, after Run, that it took so long that reading passed on.
	Overdue()
}

// turnSize holds the largest frame, behind what is left of a fragment's padding.
const turnSize = wire.MaxFrame + 4*wire.SealSize

// idleWakes is how many waiters the poller wakes, with nothing else to do in
// between, before it leaves the links to them.
const idleWakes = 8

// The reader word holds a role. While the poller is in a handler it also holds
// the number of that visit, so that the monitor can tell a long one.
const (
	nobody uint64 = iota
	waiter
	poller
	stopped
	inHandler
	roleBits = 3
	roleMask = 1<<roleBits - 1
)

// Poller drives one rank's links.
type Poller struct {
	cfg Config
	set *transport.Waitset

	reader   cpu.Word
	wanted   atomic.Bool   // the poller, or Stop, wants a waiter to give up reading
	vacated  chan struct{} // tells the poller that it has
	stopping atomic.Bool
	done     chan struct{}
	// interest counts parked waiters and starved pairs: while there are any, even
	// quiet records must find a reader.
	interest atomic.Int64
	alert    atomic.Bool // the last reader left the rings to ring for any bytes

	crowded      atomic.Bool // see Crowd
	place, ranks int         // set before crowded

	// The reader's own.
	links
	manners
	visits     uint64
	waiterTurn Turn

	injector
	alarm
	monitor
	parking
	counters counters

	mu      sync.Mutex
	changes []func() // for the reader to make
	changed atomic.Bool
}

// Stats counts what the goroutines did.
type Stats struct {
	Injected  uint64 // pushes by the injector
	Retried   uint64 // pushes of critical peers
	Callbacks uint64 // run by the completer
	Parks     uint64 // of the poller
	Reliefs   uint64 // times that reading passed on from a long handler
}

type counters struct{ injected, retried, parks, reliefs atomic.Uint64 }

// Stats returns the counters.
func (p *Poller) Stats() Stats {
	c := &p.counters
	return Stats{c.injected.Load(), c.retried.Load(), p.cfg.Completer.finished.Load(), c.parks.Load(), c.reliefs.Load()}
}

// Start starts the goroutines.
func Start(cfg Config) (*Poller, error) {
	set, err := transport.NewWaitset()
	if err != nil {
		return nil, err
	}
	p := &Poller{cfg: cfg, set: set, vacated: make(chan struct{}, 1), done: make(chan struct{})}
	p.sources = map[int32]*source{}
	p.waiterTurn.Buffer = make([]byte, turnSize)
	p.injector.wake = make(chan struct{}, 1)
	p.manners.init()
	p.timer = time.AfterFunc(time.Hour, p.tick)
	p.timer.Stop()
	p.reader.Store(poller)
	go p.run()
	go p.inject()
	return p, nil
}

// Role returns labels for a goroutine of the runtime.
func Role(labels context.Context, role string) context.Context {
	return pprof.WithLabels(labels, pprof.Labels("gex.role", role))
}

// run is the poller. It starts as the reader.
func (p *Poller) run() {
	pprof.SetGoroutineLabels(Role(p.cfg.Labels, "poller"))
	t := &Turn{Buffer: make([]byte, turnSize), MayRun: true}
	for p.serve(t) {
		if !p.release(false) {
			p.counters.parks.Inc()
			p.set.Park()
		}
		if !p.acquire() {
			return
		}
	}
}

func (p *Poller) acquire() bool {
	for !p.stopping.Load() {
		if p.reader.CompareAndSwap(nobody, poller) {
			p.wanted.Store(false)
			return true
		}
		if p.wanted.Store(true); p.reader.Load() != nobody {
			select {
			case <-p.vacated:
			case <-p.done:
			}
		}
	}
	return false
}

// serve reads and runs handlers while that pays. It returns false if the
// goroutine is no longer the poller.
func (p *Poller) serve(t *Turn) bool {
	p.attend(transport.Polling)
	p.look()
	var s spin
	// While the peers ask for something, they may well ask again. Once the poller
	// only wakes waiters, they do better to read for themselves.
	serving := 0
	for !p.stopping.Load() {
		t.Messages, t.Served = 0, false
		interest := p.interest.Load()
		if !p.pass(t) {
			if serving == 0 && interest == 0 || !p.idle(&s) {
				return true
			}
			continue
		}
		if t.Work != nil && !p.work(t) {
			return false
		}
		p.busy(&s, t.Messages, t.Bytes)
		left := p.interest.Load()
		if t.Served || t.Messages > 0 {
			serving = idleWakes
		} else if left < interest {
			serving = max(0, serving-1)
		}
		if left < interest && (serving > 0 || left > 0) {
			runtime.Gosched() // the waiter that was woken is in this P's queue
		}
	}
	p.reader.Fence(nobody)
	return false
}

// work runs handlers. It returns false if reading has passed on meanwhile.
func (p *Poller) work(t *Turn) bool {
	work := t.Work
	t.Work = nil
	p.visits++
	visit := p.visits<<roleBits | inHandler
	if p.reader.Store(visit); p.anyReady.Load() {
		// A fence, so that the injector sees that nobody polls. A store could undo a relief.
		p.reader.CompareAndSwap(visit, visit)
		p.announce()
	}
	p.watch()
	work.Run()
	if !p.reader.CompareAndSwap(visit, poller) {
		work.Overdue()
		return false
	}
	return true
}

// release leaves the links so that whatever needs a reader will wake the
// poller: at once, or with a lease, at the alarm. It returns true if something
// needs one already.
func (p *Poller) release(lease bool) (pending bool) {
	alert := p.interest.Load() > 0
	if alert || p.attention != transport.Urgent || p.reheated || p.due.Len() > 0 {
		pending = p.rest(alert)
	}
	if p.anyCritical() {
		pending = p.retry(true) || pending
	}
	if lease = lease && !alert && len(p.critical) == 0; lease != p.leased.Load() {
		p.leased.Store(lease)
	}
	if lease != p.gateShut {
		p.gate(lease)
	}
	if p.alert.Load() != alert {
		p.alert.Store(alert)
	}
	p.reader.Fence(nobody)
	p.announce()
	// Whoever changed these while the role was held has left them to its holder.
	return pending || p.changed.Load() || p.refusedAnew.Load() || !alert && p.interest.Load() > 0
}

// summon makes sure that somebody reads, unless somebody does.
func (p *Poller) summon() {
	if p.reader.Load() == nobody {
		p.set.Kick()
	}
}

// Do has the reader call f, soon. It returns false if the poller has stopped.
func (p *Poller) Do(f func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopping.Load() {
		return false
	}
	p.changes = append(p.changes, f)
	p.changed.Store(true)
	p.summon()
	return true
}

func (p *Poller) applyChanges() {
	p.mu.Lock()
	changes := p.changes
	p.changes = nil
	p.changed.Store(false)
	p.mu.Unlock()
	for _, f := range changes {
		f()
	}
}

// Stop ends every wait and closes every source. It waits for no handler, and
// may be called from one. Callbacks still run.
func (p *Poller) Stop() {
	p.stopping.Store(true)
	for {
		role := p.reader.Load()
		if (role == nobody || role&roleMask == inHandler) && p.reader.CompareAndSwap(role, stopped) {
			break
		}
		p.wanted.Store(true)
		runtime.Gosched()
	}
	close(p.done)
	p.timer.Stop()
	p.applyChanges()
	for _, s := range p.sources {
		s.Close(nil)
	}
	p.manners.close()
	p.set.Close()
}
