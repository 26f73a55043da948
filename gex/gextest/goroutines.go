package gextest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/errs"
)

var errGoexit = errors.New("it called t.FailNow or runtime.Goexit")

// An outcome is how a rank has ended.
type outcome struct {
	rank int
	err  error
}

func (j *job) runGoroutines(ctx context.Context) error {
	addr, err := bootstrap.LocalAddr()
	if err != nil {
		return err
	}
	cfg := j.common()
	cfg.Size, cfg.Addr, cfg.Secret = j.size, addr, []byte(rand.Text())
	runtimes := make([]*gex.Runtime, j.size)
	for cfg.Rank = range runtimes {
		runtimes[cfg.Rank], err = j.newRuntime(cfg)
		if err != nil {
			return err
		}
	}
	return j.runRanks(ctx, runtimes)
}

func (j *job) newRuntime(cfg gex.Config) (*gex.Runtime, error) {
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(j.log, nil))
	}
	return gex.New(cfg)
}

// runRanks runs the ranks of this process, and returns their failures.
func (j *job) runRanks(ctx context.Context, runtimes []*gex.Runtime) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan outcome, len(runtimes))
	var running []int
	for _, rt := range runtimes {
		running = append(running, rt.Rank())
		go j.runRank(ctx, rt, ended)
	}

	var failures []outcome
	var overdue <-chan time.Time
	for done := ctx.Done(); len(running) > 0; {
		select {
		case o := <-ended:
			running = slices.DeleteFunc(running, func(rank int) bool { return rank == o.rank })
			if o.err != nil && j.mayFail(o.rank) {
				fmt.Fprintf(j.log, "gextest: rank %d failed, as it may: %v\n", o.rank, o.err)
			} else if o.err != nil {
				failures = append(failures, o)
			}
			needed := slices.ContainsFunc(running, func(rank int) bool { return !j.mayFail(rank) })
			if len(failures) > 0 || !needed && !j.mayFail(o.rank) {
				cancel()
			}
		case <-done:
			done, overdue = nil, time.After(grace)
		case <-overdue:
			_ = pprof.Lookup("goroutine").WriteTo(j.log, 1) // the error below says enough
			stuck := fmt.Errorf("%s did not return after the context ended: %w", errs.Ranks(running), ctx.Err())
			for _, rt := range runtimes {
				rt.Abort(stuck)
			}
			return errors.Join(firstCause(failures), stuck)
		}
	}
	return firstCause(failures)
}

// runRank leaves rt closed, however the body ends.
func (j *job) runRank(ctx context.Context, rt *gex.Runtime, ended chan<- outcome) {
	err := errGoexit
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
		if err != nil {
			rt.Abort(err)
		}
		ended <- outcome{rt.Rank(), err}
	}()
	err = j.body(ctx, rt)
	if err != nil {
		return
	}
	err = rt.Close(ctx)
	if len(j.mortal) > 0 && isPeerError(err) {
		err = nil
	}
}

// firstCause lists the failures, starting with one that is not another's echo.
func firstCause(failures []outcome) error {
	if len(failures) == 0 {
		return nil
	}
	first := max(0, slices.IndexFunc(failures, func(o outcome) bool {
		return !isPeerError(o.err) && !errors.Is(o.err, context.Canceled)
	}))
	all := []error{fmt.Errorf("rank %d failed first: %w", failures[first].rank, failures[first].err)}
	for _, o := range slices.Delete(failures, first, first+1) {
		all = append(all, fmt.Errorf("then rank %d: %w", o.rank, o.err))
	}
	return errors.Join(all...)
}

func isPeerError(err error) bool {
	_, ok := errors.AsType[*gex.PeerError](err)
	return ok
}
