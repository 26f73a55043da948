package job

import (
	"context"
	"errors"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/collective"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/wait"
)

// started is the queue of functions that Team.Start has been given.
type started struct {
	pending atomic.Int64
	runner  atomic.Uint64 // the goroutine that is running one of them, or 0
	drained notify.List

	mu   sync.Mutex
	last chan struct{} // closed when the latest one, and all before it, have finished
}

func (s *started) blocksCaller() bool {
	return s.pending.Load() > 0 && s.runner.Load() != cpu.Goroutine()
}

// Start runs f on another goroutine, once what was started before has returned,
// and tells the watchers how it ended.
func (t *Team) Start(ctx context.Context, f func(ctx context.Context) error, watchers []completion.Watcher) {
	s, e := &t.started, t.job.Engine
	finished := make(chan struct{})
	s.mu.Lock()
	previous := s.last
	s.last = finished
	s.pending.Inc()
	s.mu.Unlock()

	e.Dispatcher.Go(func(context.Context) error {
		var err error
		returned := false
		defer func() {
			if !returned {
				err = errs.Failed("Start", errs.Panicked(recover()))
			}
			if err != nil && errors.Is(err, ctx.Err()) {
				t.Core.Break(ctx.Err())
			}
			s.runner.CompareAndSwap(cpu.Goroutine(), 0)
			pending := s.pending.Dec()
			if pending == 0 {
				s.drained.Wake()
			}
			e.Completions.Tell(err, watchers...)
			if err != nil && len(watchers) == 0 {
				e.Report(err)
			}
			if previous != nil {
				<-previous
			}
			close(finished)
		}()
		err = errs.Failed("Start", awaitPrevious(ctx, previous))
		if err == nil {
			s.runner.Store(cpu.Goroutine())
			err = f(ctx)
		}
		returned = true
		return nil
	})
}

func awaitPrevious(ctx context.Context, previous <-chan struct{}) error {
	if previous == nil {
		return nil
	}
	select {
	case <-previous:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// AwaitStarted waits for the functions given to Start to return, so that collectives
// keep their order, and then returns Core. A caller that is itself such a function
// does not wait.
func (t *Team) AwaitStarted(ctx context.Context) (*collective.Team, error) {
	if t != nil && t.started.pending.Load() == 0 {
		return t.Core, nil
	}
	core, err := t.await(ctx)
	return core, errs.Failed("collective", err)
}

func (t *Team) await(ctx context.Context) (*collective.Team, error) {
	if t == nil {
		return nil, errNoTeam
	}
	if s := &t.started; s.blocksCaller() {
		why := wait.Reason{What: "the team's started collectives", Rank: -1}
		if err := t.job.Engine.WaitAnyTime(ctx, &s.drained, why, func() bool { return s.pending.Load() == 0 }); err != nil {
			return nil, err
		}
	}
	return t.Core, nil
}
