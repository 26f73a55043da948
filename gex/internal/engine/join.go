package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/activemsg/activemsg/gex/internal/fault"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/transport"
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
	err = e.Ready()
	if errors.Is(err, errs.ErrNotJoined) {
		err = e.start(ctx)
	} else if err == nil && len(e.joins) == 0 {
		err = fmt.Errorf("%w: the runtime has joined already", errs.ErrInvalid)
	}
	if err == nil {
		steps, e.joins = e.joins, nil
	}
	return steps, err
}

func (e *Engine) start(ctx context.Context) error {
	e.Faults = fault.From(ctx)
	e.Dispatcher.Slack = e.Faults.Slack
	set, err := e.meet(ctx)
	if err != nil {
		return err
	}
	e.Poller.Start(set, e.spin())
	e.started.Store(true)
	for _, f := range e.starts {
		f()
	}
	e.Peers.Open(e.Faults)
	e.Router.Start()
	if e.Mesh != nil {
		if err := e.Mesh.Start(); err != nil {
			e.teardown()
			_ = e.Job.EndWorker(ctx, 0) // err says more
			return err
		}
	}
	e.Job.Started()
	return nil
}

// meet finds the job, and fills in the directory. If it fails, nothing is left open.
func (e *Engine) meet(ctx context.Context) (set *transport.Waitset, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.Context, cancel)() // Leave does not wait for the other ranks to come
	defer e.Job.Joining()()
	if e.client == nil && !e.Job.Admits() {
		return e.found(ctx, func([16]byte) {})
	}
	// The search for a member can be long, so mistakes in the registrations are reported first.
	if _, err := e.profile(); err != nil {
		return nil, err
	}
	if e.client != nil {
		return e.client.meet(ctx)
	}
	return e.foundOrApply(ctx)
}

// found exchanges addresses and profiles with the other ranks of a job that forms. It opens the
// wait set and the mesh first, while the rendezvous can still tell the others of a failure.
// It tells named the job's id before any other rank can start.
func (e *Engine) found(ctx context.Context, named func(job [16]byte)) (set *transport.Waitset, err error) {
	cards, err := e.Job.Join(ctx, func(site bootstrap.Site) (card bootstrap.Card, err error) {
		named(site.Job)
		e.JobID, card.Heartbeat = site.Job, e.Settings.Heartbeat
		card.Profile, err = e.profile()
		if err == nil {
			set, err = transport.NewWaitset()
		}
		if err == nil && (e.Size() > 1 || e.Job.Admits()) {
			card.Address, err = e.listen(site, 0)
		}
		return card, err
	})
	if err == nil {
		err = e.Router.Agree(cards.Profiles, cards.ProfileOf)
	}
	if err != nil {
		e.closeUnstarted(set)
		_ = e.Job.EndWorker(ctx, abruptLinger) // err says more
		return nil, err
	}
	for rank, address := range cards.Addresses {
		e.Directory.Get(rank).SetAddress(address)
	}
	if id := e.Job.WorkerID(); id != 0 {
		e.Directory.Get(1).SetName(fmt.Sprint("the worker with process id ", id))
	}
	if e.Job.Open {
		e.settle(directory.FirstView(cards.Addresses), cards.Heartbeat)
	}
	return set, nil
}

func (e *Engine) profile() ([]byte, error) {
	return e.Router.Profile(e.Settings.shared(e.Job.Open), e.Job.Open || e.Job.Client)
}

func (e *Engine) closeUnstarted(set *transport.Waitset) {
	if set != nil {
		set.Close()
	}
	if e.Mesh != nil {
		e.Mesh.Close()
		e.Mesh = nil
	}
}

// listen opens the mesh. appliedAt is as in mesh.Config.
func (e *Engine) listen(site bootstrap.Site, appliedAt uint64) (address []byte, err error) {
	config := mesh.Config{
		Rank: e.Rank, Directory: e.Directory, Job: site.Job, Credentials: site.Credentials, Binding: site.Binding, Proven: site.Proven,
		Log: new(*e.Log), Fault: e.Faults.Step, OnLink: e.Peers.Attach, OnFail: e.Peers.Fail, OnRefusal: e.Peers.Refused,
		OnHeartbeat: e.Peers.HeardOutOfBand, Streams: e.Peers,
		Settings: e.Settings.forMesh(), OnApplicant: e.sponsor, Entrances: site.Entrances, AppliedAt: appliedAt, Clients: e.Peers,
	}
	if site.Pipe != nil {
		config.Pipe = site.Pipe
	}
	e.Mesh, err = mesh.Listen(config)
	if err != nil {
		return nil, err
	}
	return e.Mesh.Address(), nil
}

// spin says how far this rank may spin. Ranks that share a network namespace are
// taken to share a container, and so its CPU quota.
func (e *Engine) spin() poller.Spin {
	onCores, inContainer := 1, 1
	if e.Mesh != nil {
		onCores, inContainer = e.Mesh.Nearby()
	}
	spin := poller.Spin{Limit: max(0, e.Settings.Spin), Crowded: onCores > runtime.NumCPU()}
	spin.Oversubscribed = onCores > 1 && onCores*runtime.GOMAXPROCS(0) > runtime.NumCPU()
	if quota := cpu.Quota(os.DirFS("/")); quota < float64(runtime.NumCPU()) {
		spin.Quota = quota / float64(max(1, inContainer))
	}
	return spin
}
