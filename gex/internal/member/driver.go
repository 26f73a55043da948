package member

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// driver gives a Machine its events, on a goroutine of its own, and is its Network.
type driver struct {
	engine  *engine.Engine
	machine *Machine

	ctx     context.Context // ends at stop
	cancel  context.CancelFunc
	running sync.WaitGroup
	wake    chan struct{}
	beating atomic.Bool   // a beat waits for the reader
	counted time.Duration // when the reader last counted one

	mu     sync.Mutex
	events []func()
	timers []*time.Timer // of the beats
}

func newDriver(e *engine.Engine) *driver {
	d := &driver{engine: e, wake: make(chan struct{}, 1)}
	e.OnStart(func() { d.machine = NewMachine(e.Rank, e.Size(), e.Settings.Heartbeat, d) })
	d.ctx, d.cancel = context.WithCancel(context.Background())
	return d
}

// start returns the neighbours. Events that came earlier have been kept.
//
// A goroutine that a timer starts runs next, however many others wait. But if it is preempted
// it waits behind them all, so there is a timer for each beat of a heartbeat time.
func (d *driver) start() []int {
	neighbours := d.machine.Start()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		return neighbours
	}
	d.running.Go(d.run)
	beat, began := d.machine.beat, d.Now()
	for i := range beatsPerHeartbeat {
		phase := time.Duration(i+1) * beat
		d.timers = append(d.timers, time.AfterFunc(time.Hour, func() {
			if d.ctx.Err() == nil {
				d.timers[i].Reset(beatsPerHeartbeat*beat - (d.Now()-began-phase)%(beatsPerHeartbeat*beat))
				d.beat()
			}
		}))
	}
	for i, timer := range d.timers {
		timer.Reset(time.Duration(i+1) * beat)
	}
	return neighbours
}

// beat sends the heartbeats, and has the reader count silence. Beats that come together,
// as after a pause, count as one.
func (d *driver) beat() {
	e := d.engine
	e.Peers.Ping()
	if !d.beating.CompareAndSwap(false, true) {
		return
	}
	e.Poller.Do(func() {
		if now := d.Now(); now-d.counted >= d.machine.beat*3/4 {
			d.counted = now
			contacts := e.Peers.Beat()
			d.post(func() { d.machine.Beat(contacts) })
		}
		d.beating.Store(false)
	})
}

func (d *driver) stop() {
	d.mu.Lock()
	d.cancel()
	for _, timer := range d.timers {
		timer.Stop()
	}
	d.mu.Unlock()
	d.running.Wait()
}

// post queues an event. After stop, it drops it.
func (d *driver) post(event func()) {
	d.mu.Lock()
	if d.ctx.Err() == nil {
		d.events = append(d.events, event)
	}
	d.mu.Unlock()
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// postAbout is post for an event that concerns the incarnation which a rank has now.
func (d *driver) postAbout(rank int, event func()) {
	incarnation := d.engine.Directory.Get(rank).Incarnation
	d.post(func() { d.machine.About(rank, incarnation, event) })
}

func (d *driver) run() {
	for {
		select {
		case <-d.ctx.Done():
			return
		case <-d.wake:
		}
		d.mu.Lock()
		events := d.events
		d.events = nil
		d.mu.Unlock()
		for _, event := range events {
			event()
		}
	}
}

// Agree returns the members that took part and were not down, in their order,
// and a number that is new for the team. Every survivor gets the same answer,
// or every survivor gets errs.ErrNoMajority. If ctx ends first, this rank still
// takes part, and the next call for the team waits for the same agreement.
func (d *driver) Agree(ctx context.Context, poll Poll) (survivors []int, round uint32, err error) {
	outcome, awaited := make(chan Outcome, 1), make(chan string, 1)
	d.post(func() { d.machine.Enter(poll, func(o Outcome) { outcome <- o }) })
	for expired := ctx.Done(); ; {
		select {
		case o := <-outcome:
			d.post(func() { d.machine.Accept(poll.Team, o.Round) })
			return o.Survivors, o.Round, o.Err
		case <-expired:
			expired = nil
			d.post(func() { awaited <- d.machine.Awaited(poll.Team) })
		case who := <-awaited:
			return nil, 0, fmt.Errorf("waiting for %s: %w", who, context.Cause(ctx))
		case <-d.ctx.Done():
			return nil, 0, errs.ErrClosed
		}
	}
}

func (d *driver) Now() time.Duration { return d.engine.Clock.Now() }

func (d *driver) After(wait time.Duration, f func()) { time.AfterFunc(wait, func() { d.post(f) }) }

func (d *driver) Send(rank int, record []byte) {
	_ = d.engine.Outbox(rank).Post(wire.NewHead(wire.MemberKinds, 0), record, nil, xmit.Immediate) // fails only if rank is down
}

func (d *driver) Link(rank int) (ever, up bool) {
	p := d.engine.Peers.Get(rank)
	return p.Path().Transport != "", p.State() == peer.Up
}

func (d *driver) Fail(rank int, err error) {
	if errors.Is(err, errs.ErrSilent) {
		err = explain(d.engine, rank, err)
	}
	d.engine.Peers.Fail(rank, err)
}

func (d *driver) Check(rank int, limit time.Duration, done func(Finding)) {
	d.running.Go(func() {
		ctx, cancel := context.WithTimeout(d.ctx, limit)
		defer cancel()
		finding := Silent
		switch err := d.engine.Mesh.Check(ctx, rank); {
		case err == nil:
			finding = Alive
		case errors.Is(err, errs.ErrExpelled):
			finding = Hostile
		case errors.Is(err, mesh.ErrGone):
			finding = Gone
		}
		d.post(func() { done(finding) })
	})
}
