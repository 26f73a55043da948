package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/activemsg/activemsg/gex/internal/fault"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/poller"
)

// joinTime is the deadline of a Join whose context has none.
const joinTime = 5 * time.Minute

// Join meets the other ranks and starts the engine. If they do not meet or do
// not agree, nothing is left running and it can be called again. Once they have
// met there is no way back, since the others may be at work: if ctx ends after
// that, the engine runs, and the next call goes on from there.
func (e *Engine) Join(ctx context.Context) error {
	if _, timed := ctx.Deadline(); !timed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, joinTime)
		defer cancel()
	}
	steps, err := e.claimJoin(ctx)
	if err != nil {
		return err
	}
	for i, step := range steps {
		switch err := step(ctx); {
		case err == nil:
		case errors.Is(err, ctx.Err()):
			e.lifecycle.Lock()
			e.joins = steps[i:]
			e.lifecycle.Unlock()
			return err
		default:
			_ = e.Leave(ctx, fmt.Errorf("%w, as its Join failed: %w", errs.ErrDeparted, err)) // only a clean leave can fail
			return err
		}
	}
	return nil
}

// claimJoin starts the engine if need be, and hands the caller the steps that are left.
func (e *Engine) claimJoin(ctx context.Context) (steps []func(context.Context) error, err error) {
	e.lifecycle.Lock()
	defer e.lifecycle.Unlock()
	switch state := e.state.Load(); {
	case state == closed:
		err = errs.ErrClosed
	case state == fresh:
		if err = e.start(ctx); err == nil {
			e.Job.Started()
		}
	case len(e.joins) == 0:
		err = fmt.Errorf("%w: the runtime has joined already", errs.ErrInvalid)
	}
	if err == nil {
		steps, e.joins = e.joins, nil
	}
	return steps, err
}

func (e *Engine) start(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.Context, cancel)() // Leave does not wait for the other ranks to come

	e.Faults = fault.From(ctx)
	directory, err := e.Job.Join(ctx, e.listen)
	if err == nil {
		err = e.Dispatcher.Bind(directory.Profiles, directory.ProfileOf)
	}
	if err != nil {
		e.stopParts()
		e.Poller, e.Mesh = nil, nil
		return err
	}

	e.env.Scheduler, e.env.Throttle = e.Poller, e.Faults.Write
	e.started.Store(true)
	for _, f := range e.starts {
		f()
	}
	e.state.Store(joined)
	if e.Mesh == nil {
		return nil
	}
	if err := e.Mesh.Start(directory.Addresses); err != nil {
		e.teardown()
		return err
	}
	if place, ranks := e.Mesh.Nearby(); ranks > runtime.NumCPU() {
		e.Poller.Crowd(place, ranks)
	}
	return nil
}

// listen does all that can fail on one rank alone, while the rendezvous can
// still tell the others.
func (e *Engine) listen(site bootstrap.Site) (card bootstrap.Card, err error) {
	s := &e.Settings
	e.JobID = site.Job
	if card.Profile, err = e.Dispatcher.Profile(s.shared()); err != nil {
		return card, err
	}
	e.Poller, err = poller.Start(poller.Config{
		Clock: e.Clock, Labels: e.Context, Completer: e.completer, Explain: e.Explain,
		InHandler: func() bool { return e.Dispatcher.Current() != nil },
	})
	if err != nil || e.Size == 1 {
		return card, err
	}
	e.Mesh, err = mesh.Listen(mesh.Config{
		Rank: e.Rank, Size: e.Size, Job: site.Job, Credentials: site.Credentials, IP: site.IP,
		Transport: s.Transport, RingSize: s.RingSize, Lanes: s.Lanes, Settings: s.shared(),
		Log: e.Log, Fault: e.Faults.Step, OnLink: e.link, OnFail: e.Fail,
	})
	if err == nil {
		card.Address = e.Mesh.Address()
	}
	return card, err
}
