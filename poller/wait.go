package poller

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/transport"
)

// Reason says what a goroutine waits for.
type Reason struct {
	What string // "credit", "a reply", "barrier"
	Rank int    // on which it waits, or -1
	// Detail, if set, says more. It may be called from any goroutine.
	Detail fmt.Stringer
}

func (r Reason) String() string {
	s := r.What
	if r.Detail != nil {
		s += " " + r.Detail.String()
	}
	if r.Rank >= 0 {
		s += fmt.Sprint(" from rank ", r.Rank)
	}
	return s
}

// Parked is a wait that has stopped spinning.
type Parked struct {
	Reason
	Since    time.Duration // on the rank's clock
	Deadline time.Time     // zero if it has none
}

// parking lists the parked waits, so that a hang can be explained.
type parking struct {
	spareWaiters sync.Pool
	parkedMu     sync.Mutex
	parked       []*parker
}

type parker struct {
	Parked
	*notify.Waiter
	index int
}

// Waits returns the waits that are parked now.
func (p *Poller) Waits() []Parked {
	p.parkedMu.Lock()
	defer p.parkedMu.Unlock()
	waits := make([]Parked, len(p.parked))
	for i, w := range p.parked {
		waits[i] = w.Parked
	}
	return waits
}

// MustNotWait says whether the caller is a plain handler, a callback or in Do.
func (p *Poller) MustNotWait() bool { return p.cfg.InHandler() || p.cfg.Completer.Calling() }

// Wait returns once done does true; whoever makes it so then wakes changed.
// Meanwhile the caller reads the links, if nobody else does, and then parks.
// It writes what was left Polled in any case.
func (p *Poller) Wait(ctx context.Context, changed *notify.List, why Reason, done func() bool) error {
	if done() {
		p.announce()
		return nil
	}
	if p.MustNotWait() {
		p.announce()
		return errs.CannotWait("waiting for " + why.String())
	}
	reading := !p.wanted.Load() && p.reader.CompareAndSwap(nobody, waiter)
	if lease := reading && p.socket != nil && p.lease(); reading && p.spin(ctx, done) {
		p.leave(lease)
		return nil
	}
	w := p.enter(ctx, why)
	defer p.exit(w)
	changed.Add(w.Waiter) // before leaving, so that the links are left alert
	if reading {
		p.leave(false)
	} else {
		p.announce()
	}
	return p.park(ctx, changed, w, done)
}

// spin reads until done. It gives up when that is the poller's job.
func (p *Poller) spin(ctx context.Context, done func() bool) bool {
	p.attend(transport.Urgent)
	t := &p.waiterTurn
	t.Messages = 0
	var s spin
	for {
		interest := p.interest.Load()
		progress := p.pass(t)
		switch {
		case done():
			if progress {
				p.busy(&s, 0, 0)
			}
			return true
		case t.Messages > 0:
			p.set.Kick() // more may follow, and the poller runs them in place
			return false
		case p.wanted.Load(), progress && ctx.Err() != nil:
			return false
		case progress:
			if p.busy(&s, 0, 0); p.interest.Load() < interest {
				runtime.Gosched() // the waiter that was woken is in this P's queue
			}
		case !p.idle(&s):
			return false
		}
	}
}

func (p *Poller) leave(lease bool) {
	if p.release(lease) {
		p.set.Kick()
	}
	if p.wanted.Load() {
		select {
		case p.vacated <- struct{}{}:
		default:
		}
	}
}

func (p *Poller) park(ctx context.Context, changed *notify.List, w *parker, done func() bool) error {
	for ; ; changed.Add(w.Waiter) {
		if done() {
			changed.Remove(w.Waiter)
			return nil
		}
		p.interested()
		var err error
		select {
		case <-w.C:
			if done() {
				return nil
			}
			continue
		case <-ctx.Done():
			err = ctx.Err()
		case <-p.done:
			err = errs.ErrClosed
		}
		if changed.Remove(w.Waiter); done() {
			return nil
		}
		return p.Failure(w.Parked, err)
	}
}

// Failure is the error of a wait that cause has ended.
func (p *Poller) Failure(w Parked, cause error) error {
	if p.cfg.Explain != nil && errors.Is(cause, context.DeadlineExceeded) {
		if account := p.cfg.Explain(w); account != "" {
			return fmt.Errorf("waiting for %s: %w; %s", w.String(), cause, account)
		}
	}
	return fmt.Errorf("waiting for %s: %w", w.String(), cause)
}

func (p *Poller) enter(ctx context.Context, why Reason) *parker {
	w, _ := p.spareWaiters.Get().(*parker)
	if w == nil {
		w = &parker{Waiter: notify.NewWaiter(&p.interest)}
	}
	deadline, _ := ctx.Deadline()
	w.Parked = Parked{why, p.cfg.Clock.Now(), deadline}
	p.parkedMu.Lock()
	w.index = len(p.parked)
	p.parked = append(p.parked, w)
	p.parkedMu.Unlock()
	return w
}

func (p *Poller) exit(w *parker) {
	p.parkedMu.Lock()
	last := len(p.parked) - 1
	p.parked[w.index] = p.parked[last]
	p.parked[w.index].index = w.index
	p.parked = p.parked[:last]
	p.parkedMu.Unlock()
	w.Parked = Parked{}
	p.spareWaiters.Put(w)
}
