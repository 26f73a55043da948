package poller

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/poller/internal/pace"
)

// Wait returns once done does true; whoever makes it so then wakes changed.
// Meanwhile the caller reads the links, if nobody else does, and then parks. It
// fails if ctx ends, the poller stops or the caller must not wait. In any case,
// what was left for the reader to push gets pushed.
func (p *Poller) Wait(ctx context.Context, changed *notify.List, why wait.Reason, done func() bool) error {
	if done() {
		p.injector.wakeIfDue()
		return nil
	}
	if p.cfg.MustNotWait() {
		p.injector.wakeIfDue()
		return errs.CannotWait("waiting for " + why.String())
	}
	reading := p.role.tryAsWaiter()
	if reading {
		timerSet := p.pacer.Socket && p.setTimerInTightLoop() // while the request is in flight
		if p.readUntil(ctx, done) {
			p.releaseAsWaiter(timerSet)
			return nil
		}
	}
	return p.park(ctx, changed, why, done, reading)
}

func (p *Poller) setTimerInTightLoop() bool {
	now := p.cfg.Clock.Now()
	tight := p.pacer.InTightLoop(now)
	if tight {
		p.setTimer(now)
	}
	return tight
}

// readUntil is readAndRun for a waiter. It returns false if it gives up before done.
func (p *Poller) readUntil(ctx context.Context, done func() bool) bool {
	p.begin(pace.Waiter)
	p.links.attend(transport.Urgent)
	for pass := &p.lent; ; {
		interest := p.role.interest.Load()
		progress := p.makePass(pass)
		switch {
		case done():
			p.answered = progress
			return true
		case pass.Messages > 0:
			p.set.Kick() // more may follow, and the poller runs them in place
			return false
		case p.role.wanted.Load(), progress && ctx.Err() != nil:
			return false
		case progress:
			p.hit(pace.Found{})
			if p.role.interest.Load() < interest {
				runtime.Gosched() // the waiter that was woken is in this P's queue
			}
		case !p.missed():
			return false
		}
	}
}

// parker is what a goroutine needs to park. It is pooled.
type parker struct {
	*notify.Waiter
	entry *wait.Entry // in Poller.Parked, until the pool drops the parker
}

func (p *Poller) getParker() *parker {
	w, _ := p.parkers.Get().(*parker)
	if w == nil {
		w = &parker{notify.NewWaiter(&p.role.interest), new(wait.Entry)}
		p.Parked.Add(w.entry)
		runtime.AddCleanup(w, p.Parked.Remove, w.entry)
	}
	return w
}

// sleep says whether it was woken before cancelled closed. A select costs twice a receive.
func (w *parker) sleep(cancelled <-chan struct{}) bool {
	if cancelled == nil {
		<-w.C
		return true
	}
	select {
	case <-w.C:
		return true
	case <-cancelled:
		return false
	}
}

// park sleeps until done. If the caller is reading, it stops.
func (p *Poller) park(ctx context.Context, changed *notify.List, why wait.Reason, done func() bool, reading bool) error {
	deadline, _ := ctx.Deadline()
	w, parked := p.getParker(), wait.Parked{Reason: why, Since: p.cfg.Clock.Now(), Deadline: deadline}
	w.entry.Begin(parked, changed)
	defer func() {
		w.entry.End()
		p.parkers.Put(w)
	}()

	changed.Add(w.Waiter) // before the release, which then leaves the links alert
	if reading {
		p.releaseAsWaiter(false)
	} else {
		p.injector.wakeIfDue()
	}
	if word := p.role.word.Load(); word&roleMask == inHandler && p.role.poller.Load() == cpu.Goroutine() {
		p.handOver(word) // the caller is a concurrent handler that the poller runs itself
	}
	var err error
	for err == nil && !done() {
		p.needAlertReader()
		switch {
		case p.role.word.Load() == stopped: // or else Stop has yet to wake the parked
			err = errs.ErrClosed
		case !w.sleep(ctx.Done()):
			err = ctx.Err()
		case done():
			return nil
		default:
			changed.Add(w.Waiter)
		}
	}
	changed.Remove(w.Waiter)
	if err == nil || done() {
		return nil
	}
	return p.Failure(parked, err)
}

// Failure is the error of a wait that cause has ended.
func (p *Poller) Failure(w wait.Parked, cause error) error {
	if errors.Is(cause, context.DeadlineExceeded) {
		if account := p.Explain(w); account != "" {
			return fmt.Errorf("waiting for %s: %w; %s", w.String(), cause, account)
		}
	}
	return fmt.Errorf("waiting for %s: %w", w.String(), cause)
}

// Watcher is what one goroutine's calls of Watch remember.
type Watcher = pace.Watch

// Watch spins briefly for letter n without becoming the reader, and says whether
// it came. Whatever else arrives meanwhile wakes the poller, as it does while the
// program computes. Without mailboxes a barrier of two ranks takes 2.5 times as long.
func (p *Poller) Watch(w *Watcher, m *transport.Mailbox, n uint64) (came bool) {
	looks, yields, housekeeping := w.Next(p.spin)
	if housekeeping && p.role.tryAsWaiter() {
		now := p.cfg.Clock.Now()
		p.take(p.pacer.Housekeeping(now), now)
		p.releaseAsWaiter(false)
	}
	came = m.Await(n, max(1, looks))
	for ; !came && yields > 0; yields-- {
		cpu.Yield()
		came = m.Has(n)
	}
	w.Ended(came)
	return came
}
