// Package engine wires one rank together: its directory, peers, completions,
// dispatcher, router and poller. It joins the job and leaves it, and lends those parts
// to the layers above: streams, remote memory, collectives, membership and the watchdog.
package engine

import (
	"context"
	"errors"
	"log/slog"
	"runtime/pprof"
	"strconv"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/fault"
	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/gex/internal/send"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/resume"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/outbuf"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// controlBuffers is how many buffers for control records a rank keeps.
const controlBuffers = 8

// Engine is one rank. Its exported fields do not change after New, or after
// Join for those so marked. In an open job, Join also sets the heartbeat time, and the rank
// unless KnowsRank holds.
type Engine struct {
	Rank     int
	Settings Settings
	Log      *slog.Logger
	Clock    cpu.Clock
	// Context ends when the engine closes, and carries the rank's pprof labels.
	Context context.Context

	Job         *bootstrap.Job
	Directory   *directory.Directory
	Peers       *peer.Set
	Router      *send.Router
	Dispatcher  *dispatch.Dispatcher
	Completions *completion.Table
	Completer   *poller.Completer
	Poller      *poller.Poller
	Outbufs     *outbuf.Pool
	Buffers     bytepool.Pool
	// Progress is woken when work ends, or a peer is linked, answers a lookup or goes down.
	Progress notify.List

	// These are set by Join, and may be read once Started returns true.
	Mesh   *mesh.Mesh // nil in a job of one rank
	Faults fault.Hooks
	JobID  [16]byte
	// View is the view with which this member joined an open job.
	View directory.View

	client    *client // nil on a member
	started   atomic.Bool
	cancel    context.CancelFunc
	hurried   context.Context // ends when an Abort cuts a Close short
	hurry     context.CancelFunc
	lifecycle sync.Mutex // one Join or Leave at a time
	hooks
	unreported
}

// New returns an engine that has started nothing. settings has been resolved.
func New(job *bootstrap.Job, settings Settings, log *slog.Logger) *Engine {
	e := &Engine{Rank: job.Rank, Job: job, Settings: settings, Log: log.With("rank", job.Rank), Clock: cpu.NewClock(), Directory: directory.New(max(job.Size, job.Rank+1))}
	label := strconv.Itoa(e.Rank)
	if job.AnyRank {
		e.Log, label = new(*log), "any" // Join adds the rank to the log, but labels cannot change
	}
	e.Context, e.cancel = context.WithCancel(pprof.WithLabels(context.Background(), pprof.Labels("gex.rank", label)))
	e.hurried, e.hurry = context.WithCancel(context.Background())
	e.Completer = poller.NewCompleter(e.Context, e.Report, e.Progress.Wake)
	e.Completions = completion.NewTable(completion.Config{Peers: job.Size, SoftLimit: send.SoftLimit, Defer: e.Completer.Defer, Eased: e.Progress.Wake})
	outbufs := settings.BufferBudget / settings.BufferSize
	e.Outbufs = outbuf.NewPool(settings.BufferSize, outbufs)
	e.Poller = poller.New(poller.Config{Clock: e.Clock, Labels: e.Context, MustNotWait: e.MustNotWait})
	rank := dispatch.Config{Rank: e.Rank, Context: e.Context, Clock: e.Clock, Buffers: &e.Buffers, Log: e.Log, Report: e.Report, Progress: &e.Progress, Limits: settings.Limits}
	e.Dispatcher = dispatch.New(rank)
	parts := peer.Config{
		Config: rank, Directory: e.Directory, Dispatcher: e.Dispatcher, Completions: e.Completions, Poller: e.Poller, Lost: job.Lost,
		Dial: e.dial, Redial: func(rank, lane int, at resume.Position, done func(error)) { e.Mesh.Redial(rank, lane, at, done) },
		Short: func(rank int) bool { return !job.Client && e.Mesh.Short(rank) }, Unanswered: func(rank int) bool { return !job.Client && e.Mesh.Unanswered(rank) },
		SendOutOfBand: func(to *directory.Entry, overTCP bool) { e.Mesh.SendHeartbeat(to, overTCP) },
		Beat:          settings.Heartbeat / 10, Client: job.Client,
		Xmit: xmit.Env{
			Buffers: e.Outbufs, BufferSize: settings.BufferSize, BufferCount: outbufs,
			ControlBuffers: outbuf.NewPool(xmit.ControlBufferSize, controlBuffers), Staging: &e.Buffers,
			Clock: e.Clock, Window: settings.Window, Fragment: settings.FragmentSize, Scheduler: e.Poller,
		},
	}
	e.Peers = peer.NewSet(parts)
	e.Router = send.NewRouter(parts, e.Peers, e.Completer)
	if job.Client {
		e.client = newClient(e)
	}
	return e
}

// dial asks the mesh for a link to another rank, or makes this rank's link to itself.
func (e *Engine) dial(rank int) {
	if rank != e.Rank {
		if e.client == nil { // A client's link comes by itself.
			e.Mesh.Connect(rank)
		}
		return
	}
	loop := transport.NewLoop(min(e.Settings.RingSize, 256*kib))
	e.Peers.Attach(rank, mesh.Connection{Link: loop, Transport: "self", Why: "it is this rank", Checksum: e.Settings.Checksum == "on"})
}

// Size returns the number of ranks in the job.
func (e *Engine) Size() int { return e.Directory.Size() }

// Down returns why a rank is gone, or nil.
func (e *Engine) Down(rank int) *errs.PeerError { return e.Directory.Get(rank).Down() }

// Outbox returns the outbox for a rank, this one included. Its first use dials.
func (e *Engine) Outbox(rank int) *xmit.Outbox { return e.Peers.Get(rank).Outbox }

// Ready returns nil between Join and Close, and else the error of a call.
func (e *Engine) Ready() error { return e.Peers.Ready() }

// Started says whether the ranks have met. It stays so after Close.
func (e *Engine) Started() bool { return e.started.Load() }

// KnowsRank says whether Rank may be read.
func (e *Engine) KnowsRank() bool { return !e.Job.AnyRank || e.Started() }

// Admit gives a rank to the member that a view has admitted. Any earlier incarnation is down.
func (e *Engine) Admit(m directory.Member) {
	if old := e.Directory.Get(m.Rank); old != nil {
		e.Mesh.Forget(old)
	}
	e.Peers.Replace(m)
}

// AsMember is Ready for what a client cannot do.
func (e *Engine) AsMember() error {
	if e.client != nil {
		return send.ErrClient
	}
	return e.Ready()
}

// MustNotWait says whether the caller is a plain handler, a callback or in Do.
func (e *Engine) MustNotWait() bool { return e.Router.MustNotWait() }

// Wait is poller.Poller.Wait. The engine must have joined.
func (e *Engine) Wait(ctx context.Context, changed *notify.List, why wait.Reason, done func() bool) error {
	return e.Poller.Wait(ctx, changed, why, done)
}

// WaitAnyTime is Wait for what also ends before Join and after Close, as completions do.
func (e *Engine) WaitAnyTime(ctx context.Context, changed *notify.List, why wait.Reason, done func() bool) error {
	if e.Ready() == nil {
		if err := e.Wait(ctx, changed, why, done); !errors.Is(err, errs.ErrClosed) {
			return err
		}
	}
	for w := notify.NewWaiter(new(atomic.Int64)); ; {
		changed.Add(w)
		if done() {
			changed.Remove(w)
			return nil
		}
		select {
		case <-w.C:
		case <-ctx.Done():
			changed.Remove(w)
			return ctx.Err()
		}
	}
}

// LocalRanks returns the ranks that share this host.
func (e *Engine) LocalRanks(ctx context.Context) ([]int, error) {
	switch err := e.Ready(); {
	case err != nil:
		return nil, err
	case e.MustNotWait():
		return nil, errs.CannotWait("asking the peers")
	case e.Mesh == nil:
		return []int{e.Rank}, nil
	}
	return e.Mesh.Local(ctx)
}

// Flush waits until the messages sent so far to the ranks are with their links.
// With no ranks it takes all that are in touch.
func (e *Engine) Flush(ctx context.Context, ranks []int) error {
	if err := e.Ready(); err != nil {
		return err
	}
	if len(ranks) == 0 {
		ranks = e.Peers.InTouch()
	}
	for _, rank := range ranks {
		if err := e.Peers.Check(rank); err != nil {
			return err
		}
		if o := e.Outbox(rank); !o.Drained() { // one with nothing to send is not to dial
			o.Flush()
		}
	}
	if e.MustNotWait() {
		return errs.CannotWait("Flush")
	}
	var failed error
	for _, rank := range ranks {
		err := e.Peers.Get(rank).Flush(ctx)
		for i := 0; err == nil && i < len(e.flushes); i++ {
			err = e.flushes[i](ctx, rank)
		}
		failed = errors.Join(failed, err)
	}
	return failed
}
