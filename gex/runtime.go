package gex

import (
	"context"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex/internal/collective"
	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/member"
	"github.com/activemsg/activemsg/gex/internal/rma"
	"github.com/activemsg/activemsg/gex/internal/watchdog"
	"github.com/activemsg/activemsg/internal/errs"
)

// Runtime is one rank of a job. Its methods may be called from any goroutine,
// and a process may hold several.
type Runtime struct {
	engine   *engine.Engine
	member   *member.Layer
	memory   *rma.Memory
	teams    *collective.Node
	watchdog *watchdog.Watchdog
	world    *Team
	job      atomic.Pointer[job]
	closing  atomic.Bool
}

// A Bootstrap connects a job to a launcher that gex does not know.
type Bootstrap interface {
	Rank() int
	Size() int
	// Broadcast returns rank 0's data on every rank. Each Join calls it once on
	// every rank. The data is at most 512 bytes and holds the job's secret.
	Broadcast(ctx context.Context, data []byte) ([]byte, error)
}

// New returns a runtime that knows its rank, and has started nothing. Register
// handlers and endpoints next, and then call Join.
func New(cfg Config) (*Runtime, error) {
	e, err := cfg.newEngine()
	if err != nil {
		return nil, errs.Failed("New", err)
	}
	rt := &Runtime{engine: e, memory: rma.New(e)}
	if err := rt.makeWorld(); err != nil {
		return nil, errs.Failed("New", err)
	}
	rt.member = member.Attach(e)
	if err := rt.attachWatchdog(cfg.Watchdog); err != nil {
		return nil, errs.Failed("New", err)
	}
	return rt, nil
}

// Rank returns this runtime's number in the job, from 0.
func (rt *Runtime) Rank() int { return rt.engine.Rank }

// Size returns the number of ranks in the job.
func (rt *Runtime) Size() int { return rt.engine.Size }

// Join waits for every rank, and checks that they agree on settings and
// handlers. It also reports mistakes in this rank's registrations. Handlers may
// run from the moment it is called. If ctx has no deadline, Join gives up after
// five minutes; its error names the ranks that never came. It may then be retried.
func (rt *Runtime) Join(ctx context.Context) error { return errs.Failed("Join", rt.watchdog.Join(ctx)) }

// LocalRanks returns, in order, the ranks that share this host, this one
// included: those with which it can share memory, whatever the transport.
func (rt *Runtime) LocalRanks(ctx context.Context) ([]int, error) {
	ranks, err := rt.engine.LocalRanks(ctx)
	return ranks, errs.Failed("LocalRanks", err)
}

// Flush waits until everything sent so far to the ranks, or with none to any
// rank, has left this process. Messages leave promptly without it; it says
// nothing of their handlers, for which see remote completion and Quiesce. It also
// waits until earlier puts, gets and atomics have ended, cancelled ones included.
func (rt *Runtime) Flush(ctx context.Context, ranks ...int) error {
	return errs.Failed("Flush", rt.engine.Flush(ctx, ranks))
}

// Go runs f on a goroutine that Quiesce and Close wait for. Its context ends when
// the runtime closes. Its error or panic is logged, and fails the next of them.
func (rt *Runtime) Go(f func(ctx context.Context) error) { rt.engine.Dispatcher.Go(f) }
