package dispatch

import (
	"context"
	"fmt"
	"slices"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
)

// A ticket is a Do that waits for the endpoint's owner, who lends it the endpoint
// between two messages. Do takes the loan by a send, which is unbuffered, so the loan
// is made only if Do still waits. It closes the ticket when it has ended or given up.
type ticket chan struct{}

// Do runs f while none of the endpoint's plain handlers runs.
func (e *Endpoint) Do(ctx context.Context, mayWait bool, f func()) error {
	switch {
	case e.owner.Load() == cpu.Goroutine():
		f()
		return nil
	case e.state.CompareAndSwap(idle, running):
		defer e.letGo()
	case !mayWait:
		return errs.CannotWait("Do on a busy endpoint")
	default:
		var stop func()
		ctx, stop = e.Guard(ctx)
		defer stop()
		t := make(ticket)
		defer close(t)
		e.mu.Lock()
		e.tickets = append(e.tickets, t)
		e.interrupted.Store(true)
		e.wakeLocked()
		e.mu.Unlock()
		select {
		case t <- struct{}{}:
		case <-ctx.Done():
			e.mu.Lock()
			e.tickets = slices.DeleteFunc(e.tickets, func(other ticket) bool { return other == t })
			e.mu.Unlock()
			return fmt.Errorf("waiting for %s to return: %w", e.occupant(), ctx.Err())
		}
	}
	e.begun.Add(1)
	e.current.Store(nil)
	e.owner.Store(cpu.Goroutine())
	defer e.owner.Store(0)
	f()
	return nil
}

func (e *Endpoint) occupant() string {
	if h := e.current.Load(); h != nil {
		return fmt.Sprintf("handler %q", h.Name)
	}
	return "another Do"
}

// lendToTickets lends the endpoint to each Do that waits for it.
func (e *Endpoint) lendToTickets() {
	if !e.interrupted.Load() {
		return
	}
	e.mu.Lock()
	tickets := e.tickets
	e.tickets = nil
	e.interrupted.Store(false)
	if e.d.cfg.Context.Err() != nil {
		e.interrupted.Store(true) // Stop may have set it just now, and it must stay set
	}
	e.mu.Unlock()
	owner, current := e.owner.Load(), e.current.Load()
	for _, t := range tickets {
		<-t // Do takes the loan, unless it has given up
		<-t // and has ended
	}
	e.owner.Store(owner)
	e.current.Store(current)
}
