// Package poller holds the goroutines that move a rank's bytes. It is a part of the
// runtime, not for programs to call, and no promise of compatibility covers it.
//
// One goroutine at a time is the rank's reader: it polls the links, and retries
// the outboxes whose links were full. That is the poller, or a goroutine in Wait,
// which so gets its answer without being woken. Only the poller runs handlers, so
// a handler can neither end nor hold up a goroutine of the program. The injector
// writes what senders left behind, and the completer runs callbacks. Package pace
// decides when the reader spins, yields and parks.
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
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/poller/internal/pace"
)

// Config is what a Poller needs.
type Config struct {
	Clock cpu.Clock
	// Labels holds the pprof labels of the rank; each goroutine adds its role.
	Labels context.Context
	// MustNotWait says whether the calling goroutine is a plain handler, a callback or in Do.
	MustNotWait func() bool
}

// Spin says how far a reader may spin: see pace.Config.
type Spin = pace.Config

// DefaultSpin is the default of Spin.Limit.
const DefaultSpin = pace.DefaultLimit

// Poller drives one rank's links.
type Poller struct {
	// Explain says what held up a wait whose deadline has expired, or returns "". It may
	// be replaced before Start.
	Explain func(wait.Parked) string

	cfg    Config
	labels context.Context // of the poller's goroutine
	spin   Spin
	set    *transport.Waitset
	done   chan struct{} // closed by Stop

	role     role
	links    links      // only the reader uses it
	pacer    pace.Pacer // likewise
	guest    guest      // likewise
	answered bool       // likewise; see begin
	rest     Work       // likewise; set while the poller runs one
	lent     Pass       // to a waiter that is the reader
	injector injector
	monitor  monitor
	polls    pace.Polls
	timerDue atomic.Duration
	tasks    tasks

	// Parked holds the waits that have stopped spinning.
	Parked  wait.Set
	parkers sync.Pool

	injected, retried, parks, handovers atomic.Uint64
}

// tasks are the functions that others have left for the reader to call.
type tasks struct {
	mu      sync.Mutex
	list    []func()
	pending atomic.Bool // list is not empty
}

// Stats counts what the goroutines did.
type Stats struct {
	Injected  uint64 // pushes by the injector
	Retried   uint64 // pushes of outboxes whose links were full
	Parks     uint64 // of the poller
	Handovers uint64 // times that reading passed on from a long handler
}

// New returns a poller that has started nothing.
func New(cfg Config) *Poller {
	p := &Poller{cfg: cfg, done: make(chan struct{}), Explain: func(wait.Parked) string { return "" }}
	p.role.word.Store(poller)
	p.role.vacated, p.injector.wake = make(chan struct{}, 1), make(chan struct{}, 1)
	return p
}

// Start starts the goroutines, once. The poller owns set from now on. It comes
// before any other call but Do and Stats.
func (p *Poller) Start(set *transport.Waitset, spin Spin) {
	p.set, p.spin, p.pacer = set, spin, pace.New(spin)
	p.links = links{set: set, pacer: &p.pacer, receivers: map[int32]*receiver{}}
	p.labels = Role(p.cfg.Labels, "poller")
	p.lent.Buffer = make([]byte, passSize)
	p.monitor.timer = time.AfterFunc(time.Hour, p.tick)
	p.monitor.timer.Stop()
	p.monitor.period.Store(pace.MinTick)
	go p.run()
	go p.inject()
}

// Stats returns the counters.
func (p *Poller) Stats() Stats {
	return Stats{p.injected.Load(), p.retried.Load(), p.parks.Load(), p.handovers.Load()}
}

// Role returns labels for a goroutine of the runtime.
func Role(labels context.Context, role string) context.Context {
	return pprof.WithLabels(labels, pprof.Labels("gex.role", role))
}

// Do has the reader call f, soon. It returns false if the poller has stopped.
func (p *Poller) Do(f func()) bool {
	p.tasks.mu.Lock()
	defer p.tasks.mu.Unlock()
	if p.role.stopping.Load() {
		return false
	}
	p.tasks.list = append(p.tasks.list, f)
	p.tasks.pending.Store(true)
	if p.role.word.Load() == nobody { // or else the reader sees the task, at the latest in release
		p.set.Kick()
	}
	return true
}

func (t *tasks) run() {
	t.mu.Lock()
	list := t.list
	t.list = nil
	t.pending.Store(false)
	t.mu.Unlock()
	for _, f := range list {
		f()
	}
}

// Stop ends every wait and closes every receiver. It waits for no handler, and
// may be called from one.
func (p *Poller) Stop() {
	r := &p.role
	r.stopping.Store(true)
	for {
		word := r.word.Load()
		if (word == nobody || word&roleMask == inHandler) && r.word.CompareAndSwap(word, stopped) {
			break
		}
		r.wanted.Store(true)
		runtime.Gosched()
	}
	close(p.done)
	p.Parked.Wake()
	p.monitor.timer.Stop()
	p.tasks.run()
	for _, s := range p.links.receivers {
		s.Close(nil)
	}
	p.guest.close()
	p.set.Close()
}
