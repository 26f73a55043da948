// Package stress runs seeded random mixes of every operation, from many
// goroutines, with small buffers and misbehaving links, against a model.
//
//	go test -race ./gex/internal/stress -stress.time=10m [-stress.seed=N]
//
// A seed fixes a round's settings and each worker's choices, but not the schedule.
package stress

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/gex/internal/fault"
)

var (
	duration = flag.Duration("stress.time", 0, "how long to go on starting rounds; by default, there are six")
	onlySeed = flag.Uint64("stress.seed", 0, "repeat the round with this seed")
	hangTime = flag.Duration("stress.patience", time.Minute, "how long a round may take before it counts as hung")
)

// features is the operation table. A feature adds itself in an init function of
// its own file. It is called once for a round, makes the model that the ranks
// share, and returns what each rank does before Join.
var features []func(*round) func(*rank)

func TestStress(t *testing.T) {
	seed, least := uint64(1), 6
	if *duration > 0 {
		seed = rand.Uint64N(1 << 40)
	}
	if *onlySeed != 0 {
		seed, least = *onlySeed, 1
	}
	for n, start := 0, time.Now(); n < least || time.Since(start) < *duration; n++ {
		r := newRound(seed)
		if !t.Run(fmt.Sprint("seed=", seed), r.run) {
			t.Fatalf("repeat with -stress.seed=%d -stress.time=1m; the round had %v", seed, r)
		}
		if *onlySeed == 0 {
			seed++
		}
	}
}

// A rank is one runtime of a round, and what the features have it do.
type rank struct {
	*gex.Runtime
	operations []operation
	// afterJoin run in order, before any operation. They may be collective.
	afterJoin []func(context.Context) error
	// together run one after another beside the workers, in the same order and
	// with the same random numbers on every rank: they are for collectives.
	together []func(context.Context, *rand.Rand) error
	// afterQuiesce run at the end of each phase, while no rank is sending.
	afterQuiesce []func(context.Context) error
}

type operation struct {
	name string
	run  func(*worker) error
}

// add puts an operation in the workers' mix. Weights are from 1 to about 10.
func (r *rank) add(name string, weight int, run func(*worker) error) {
	for range weight {
		r.operations = append(r.operations, operation{name, run})
	}
}

// A worker is a goroutine that runs random operations.
type worker struct {
	*rand.Rand
	ctx context.Context
	id  int // from 0 to round.workers-1, on each rank
}

// impatient returns a context that has ended, or soon will.
func (w *worker) impatient() (context.Context, context.CancelFunc) {
	return context.WithTimeout(w.ctx, time.Duration(w.IntN(4))*time.Duration(w.IntN(500))*time.Microsecond)
}

func (r *round) run(t *testing.T) {
	ignore := goleak.IgnoreCurrent()
	var setups []func(*rank)
	for _, feature := range features {
		setups = append(setups, feature(r))
	}
	gextest.Run(t, r.ranks, func(ctx context.Context, rt *gex.Runtime) error {
		me := &rank{Runtime: rt}
		for _, setup := range setups {
			setup(me)
		}
		if err := rt.Join(fault.With(ctx, r.hooks(rt.Rank()))); err != nil {
			return err
		}
		err := inOrder(ctx, me.afterJoin...)
		for phase := 0; err == nil && phase < phases; phase++ {
			if err = r.work(ctx, me, phase); err == nil {
				err = inOrder(ctx, append(append([]func(context.Context) error{rt.Quiesce}, me.afterQuiesce...), rt.Barrier)...)
			}
		}
		return err
	}, gextest.Config(r.config), gextest.Timeout(*hangTime))
	for _, check := range r.checks {
		require.NoError(t, check())
	}
	// A goroutine that has been told to end still has to be scheduled, for which Find
	// waits under a second.
	leak := goleak.Find(ignore)
	for began := time.Now(); leak != nil && time.Since(began) < *hangTime/4; {
		leak = goleak.Find(ignore)
	}
	require.NoError(t, leak)
}

func inOrder(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// work runs one phase of one rank, and returns its first error.
func (r *round) work(ctx context.Context, me *rank, phase int) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var all sync.WaitGroup
	errs := make([]error, r.workers+1)
	for id := range r.workers {
		w := &worker{Rand: r.random(phase, me.Rank(), id), ctx: ctx, id: id}
		all.Go(func() {
			for i := 0; i < r.steps && errs[id] == nil && len(me.operations) > 0; i++ {
				op := me.operations[w.IntN(len(me.operations))]
				if err := op.run(w); err != nil {
					errs[id] = fmt.Errorf("phase %d, worker %d, step %d, %s: %w", phase, id, i, op.name, err)
					fail(errs[id])
				}
			}
		})
	}
	shared := r.random(phase, -1)
	for i := 0; i < r.steps/8 && errs[r.workers] == nil && len(me.together) > 0; i++ {
		if err := me.together[shared.IntN(len(me.together))](ctx, shared); err != nil {
			errs[r.workers] = fmt.Errorf("phase %d, collective step %d: %w", phase, i, err)
			fail(errs[r.workers])
		}
	}
	all.Wait()
	if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, context.DeadlineExceeded) {
		return cause
	}
	return errors.Join(errs...) // in a hang, what every worker waited for
}
