// Package engine assembles one rank: its peers, links, completions, dispatcher
// and poller. It sends and receives messages, and lends the layers above it
// (remote memory, collectives, membership) what they need: see layers.go.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"strconv"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/fault"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/outbuf"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// softLimit is the number of pending completions with one peer, or of callbacks
// that have not run, at which asynchronous sends wait.
const softLimit = 1 << 15

const (
	fresh int32 = iota
	joined
	closed
)

// Engine is one rank. Its exported fields do not change after New, or after
// Join for those so marked.
type Engine struct {
	Rank, Size int
	Settings   Settings
	Log        *slog.Logger
	Clock      cpu.Clock
	// Context ends when the engine closes, and carries the rank's pprof labels.
	Context context.Context

	Job         *bootstrap.Job
	Dispatcher  *dispatch.Dispatcher
	Completions *completion.Table
	Outbufs     *outbuf.Pool
	Buffers     bytepool.Pool
	// Eased is woken when work ends, or a peer is linked or goes down.
	Eased notify.List

	// From Join on.
	Poller *poller.Poller
	Mesh   *mesh.Mesh // nil in a job of one rank
	Faults fault.Hooks
	JobID  [16]byte

	state     atomic.Int32
	started   atomic.Bool
	cancel    context.CancelFunc
	lifecycle sync.Mutex // one Join or Leave at a time
	leaving   atomic.Pointer[[]byte]
	env       xmit.Env
	peers     []*peer
	completer *poller.Completer
	calls     calls
	layers
	unreported
}

// New returns an engine that has started nothing. settings has been resolved.
func New(job *bootstrap.Job, settings Settings, log *slog.Logger) *Engine {
	e := &Engine{Rank: job.Rank, Size: job.Size, Job: job, Settings: settings, Log: log.With("rank", job.Rank), Clock: cpu.NewClock()}
	e.Context, e.cancel = context.WithCancel(pprof.WithLabels(context.Background(), pprof.Labels("gex.rank", strconv.Itoa(e.Rank))))
	e.completer = poller.NewCompleter(e.Context, e.Report, e.Eased.Wake)
	e.Completions = completion.NewTable(completion.Config{Peers: e.Size, SoftLimit: softLimit, Defer: e.completer.Defer, Eased: e.Eased.Wake})
	e.Outbufs = outbuf.NewPool(settings.BufferSize, settings.BufferBudget/settings.BufferSize)
	e.Dispatcher = dispatch.New(dispatch.Config{
		Rank: e.Rank, Context: e.Context, Clock: e.Clock, Buffers: &e.Buffers, Report: e.Report, Eased: &e.Eased,
		Window: settings.Window, BufferSize: settings.BufferSize, MaxPayload: settings.MaxPayload,
		OverflowLimit: settings.MaxOverflow, LargeBudget: settings.LargeBudget,
		MaxConcurrent: settings.MaxConcurrent, MaxConcurrentBytes: settings.MaxConcurrentBytes,
	})
	e.env = xmit.Env{
		Buffers: e.Outbufs, Staging: &e.Buffers, Clock: e.Clock, Window: settings.Window, Fragment: settings.FragmentSize,
		Connect: e.Connect, Fail: e.Fail,
	}
	e.peers = make([]*peer, e.Size)
	for rank := range e.peers {
		e.peers[rank] = &peer{out: xmit.NewPeer(&e.env, rank)}
	}
	return e
}

// Ready returns nil between Join and Close, and else the error of a call.
func (e *Engine) Ready() error {
	switch e.state.Load() {
	case joined:
		return nil
	case fresh:
		return errs.ErrNotJoined
	}
	return errs.ErrClosed
}

// Check is Ready for a call that names a rank.
func (e *Engine) Check(rank int) error {
	if uint(rank) >= uint(e.Size) {
		return fmt.Errorf("%w %d: this job has ranks 0 to %d", errs.ErrUnknownRank, rank, e.Size-1)
	}
	return e.Ready()
}

// MustNotWait says whether the caller is a plain handler, a callback or in Do.
func (e *Engine) MustNotWait() bool { return e.Dispatcher.Current() != nil || e.completer.Calling() }

// Wait returns once done does true; whoever makes it so then wakes changed. The
// caller reads the links meanwhile, if nobody else does. It fails if ctx ends,
// the engine closes or the caller MustNotWait. The engine must have joined.
func (e *Engine) Wait(ctx context.Context, changed *notify.List, why poller.Reason, done func() bool) error {
	return e.Poller.Wait(ctx, changed, why, done)
}

// WaitOutlasting is Wait for what also ends before Join and after Close, as
// completions do.
func (e *Engine) WaitOutlasting(ctx context.Context, changed *notify.List, why poller.Reason, done func() bool) error {
	if e.Ready() == nil {
		if err := e.Wait(ctx, changed, why, done); !errors.Is(err, errs.ErrClosed) {
			return err
		}
	}
	for w := notify.NewWaiter(new(atomic.Int64)); ; {
		if changed.Add(w); done() {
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
