// Package dispatch runs handlers: it holds a rank's handlers and endpoints,
// queues the messages that cannot run at once, and returns their credit and
// their answers.
package dispatch

import (
	"context"
	"slices"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/notify"
)

// Config is what a Dispatcher needs.
type Config struct {
	Rank    int
	Context context.Context // for handlers; it carries the rank's pprof labels
	Clock   cpu.Clock
	Buffers *bytepool.Pool

	Window, BufferSize, MaxPayload    int
	OverflowLimit, LargeBudget        int
	MaxConcurrent, MaxConcurrentBytes int

	// Report takes an error that no caller waits for.
	Report func(error)
	// Eased is woken when an endpoint falls idle or a goroutine ends.
	Eased *notify.List
}

// Dispatcher is a rank's handlers. They are registered before Bind, and run after it.
type Dispatcher struct {
	cfg Config
	// Resolve turns a Long message's payload into the bytes that it refers to, and
	// lands them if they came along. They stay valid until release. It is set before Bind.
	Resolve func(reference []byte) (payload []byte, release func(), err error)

	mu        sync.Mutex
	sealed    bool // no more registrations
	faults    []error
	handlers  []*Handler
	endpoints atomic.Pointer[[]*Endpoint] // replaced, never changed; the default one first

	byID       []*Handler // nil where this rank does not serve
	profileOf  []int
	nEndpoints int

	tasks
}

// New returns a dispatcher with the default endpoint alone.
func New(cfg Config) *Dispatcher {
	d := &Dispatcher{cfg: cfg}
	d.tasks.running = map[uint64]*Handler{}
	d.endpoints.Store(&[]*Endpoint{newEndpoint(d, "")})
	return d
}

// Endpoints returns the endpoints, the default one first.
func (d *Dispatcher) Endpoints() []*Endpoint { return *d.endpoints.Load() }

// Handlers returns the registered handlers.
func (d *Dispatcher) Handlers() []*Handler {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.handlers)
}

// Current returns the endpoint in whose plain handler or Do the caller is, or nil.
func (d *Dispatcher) Current() *Endpoint {
	for _, e := range d.Endpoints() {
		if owner := e.owner.Load(); owner != 0 && owner == cpu.Goroutine() {
			return e
		}
	}
	return nil
}

// Load returns how many endpoints and goroutines are busy, and how many
// goroutines there ever were.
func (d *Dispatcher) Load() (busy, ever uint64) {
	for _, e := range d.Endpoints() {
		if e.state.Load() != idle {
			busy++
		}
	}
	ended := d.tasks.ended.Load()
	ever = d.tasks.started.Load()
	return busy + ever - ended, ever
}

// Stop drops the messages that have not begun to run. Context has ended.
func (d *Dispatcher) Stop() {
	for _, e := range d.Endpoints() {
		e.summoned.Store(true)
	}
}

// Owns says whether e is one of d's endpoints.
func (d *Dispatcher) Owns(e *Endpoint) bool { return e.d == d }
