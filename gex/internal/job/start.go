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
	"github.com/activemsg/activemsg/poller"
)

// started is the queue of functions that Team.Start has been given.
type started struct {
	pending atomic.Int64
	runner  atomic.Uint64 // the goroutine whose turn it is
	drained notify.List

	mu   sync.Mutex
	last chan struct{} // closed when the latest has had its turn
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
				err = errs.Failed("Start", poller.Mishap(recover()))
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
		err = errs.Failed("Start", awaitTurn(ctx, previous))
		if err == nil {
			s.runner.Store(cpu.Goroutine())
			err = f(ctx)
		}
		returned = true
		return nil
	})
}

func awaitTurn(ctx context.Context, previous <-chan struct{}) error {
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

// Turn returns Core for a collective, once what was started on the team has
// returned, unless the caller is part of it.
func (t *Team) Turn(ctx context.Context) (*collective.Team, error) {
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
		why := poller.Reason{What: "the team's started collectives", Rank: -1}
		if err := t.job.Engine.WaitOutlasting(ctx, &s.drained, why, func() bool { return s.pending.Load() == 0 }); err != nil {
			return nil, err
		}
	}
	return t.Core, nil
}
