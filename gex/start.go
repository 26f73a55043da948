package gex

import (
	"context"
	"errors"
	"sync"

	"go.uber.org/atomic"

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

// Start starts collectives now, to be waited for later. It returns at once, and
// runs f on another goroutine, from which f makes its calls on the team. They
// keep their place in the team's order: after what was started before, and
// before what is started or called afterwards. Other members may make the same
// calls directly.
//
// When f returns, or panics, the completions fire with its error, whichever
// their stage. Without any, an error fails the next Quiesce or Close. Both wait
// for f. If f fails with ctx's error, or never runs because of it, the team is
// broken, so that no later collective takes the place of one that was left out.
func (t *Team) Start(ctx context.Context, f func(ctx context.Context) error, done ...Completion) {
	s, e := &t.started, t.rt.engine
	watchers, finished := watch(e, nil, done), make(chan struct{})
	s.mu.Lock()
	previous := s.last
	s.last = finished
	s.pending.Inc()
	s.mu.Unlock()

	t.rt.Go(func(context.Context) error {
		var err error
		returned := false
		defer func() {
			if !returned {
				err = errs.Failed("Start", poller.Mishap(recover()))
			}
			if err != nil && errors.Is(err, ctx.Err()) {
				t.core.Break(ctx.Err())
			}
			s.runner.CompareAndSwap(cpu.Goroutine(), 0)
			if s.pending.Dec() == 0 {
				s.drained.Wake()
			}
			if e.Completions.Tell(err, watchers...); err != nil && len(watchers) == 0 {
				e.Report(err)
			}
			if previous != nil {
				<-previous
			}
			close(finished)
		}()
		if err = errs.Failed("Start", awaitTurn(ctx, previous)); err == nil {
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

// turn waits for what was started on the team, unless the caller is part of it.
func (t *Team) turn(ctx context.Context) (*collective.Team, error) {
	if t == nil || t.core == nil {
		return nil, errs.Failed("collective", errNoTeam)
	}
	if s := &t.started; s.blocksCaller() {
		why := poller.Reason{What: "the team's started collectives", Rank: -1}
		if err := t.rt.engine.WaitOutlasting(ctx, &s.drained, why, func() bool { return s.pending.Load() == 0 }); err != nil {
			return nil, errs.Failed("collective", err)
		}
	}
	return t.core, nil
}
