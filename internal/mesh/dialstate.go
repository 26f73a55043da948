package mesh

import (
	"context"
	"fmt"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/reach"
)

// A dialState is how far this rank has got in connecting to one incarnation of
// another, whichever of them dialled. It is made at first use.
type dialState struct {
	entry *directory.Entry
	// ctx ends, with the reason, when the entry is marked down, and at Close.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// linked is closed after the first OnLink.
	linked chan struct{}

	dialled        atomic.Bool // One of the two ranks has started to connect.
	diallingBack   atomic.Bool
	unanswered     atomic.Bool // See Mesh.Unanswered.
	handOverWorked atomic.Bool
	lastHeartbeat  atomic.Uint64 // It is the number of the latest that came out of band.
	obstacle       atomic.Error
	dialer         atomic.Pointer[reach.Dialer] // It is made at the first TCP dial.

	// setUpMu is held through the set-up of a link and its callback. Its holder
	// waits only for things that end with ctx.
	setUpMu sync.Mutex
	// transport is that of the latest OnLink. setUpMu guards it.
	transport string
}

// stateOf returns the state of dialling rank, which must be another rank of the job.
func (m *Mesh) stateOf(rank int) (*dialState, error) {
	if err := m.config.Directory.Check(rank); err != nil {
		return nil, err
	}
	if rank == m.config.Rank {
		return nil, fmt.Errorf("%w: rank %d cannot dial itself", errs.ErrUnknownRank, rank)
	}
	return m.stateOfEntry(m.config.Directory.Get(rank)), nil
}

func (m *Mesh) stateOfEntry(entry *directory.Entry) *dialState {
	m.mu.Lock()
	defer m.mu.Unlock()
	d := m.states[entry]
	if d == nil {
		d = &dialState{entry: entry, linked: make(chan struct{})}
		d.ctx, d.cancel = context.WithCancelCause(entry.Context())
		if m.ctx.Err() != nil {
			d.cancel(errs.ErrClosed)
		}
		m.states[entry] = d
	}
	return d
}

// stopped returns why there is to be no more dialling, or nil. It asks the entry
// first, because a rank is down a moment before its context ends.
func (d *dialState) stopped() error {
	if down := d.entry.Down(); down != nil {
		return down
	}
	return context.Cause(d.ctx)
}

// within returns a context that ends with either ctx or d.ctx, and a function
// that releases it.
func (d *dialState) within(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(d.ctx, func() { cancel(context.Cause(d.ctx)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// callBack calls f, which names a rank to the mesh's owner, unless that incarnation is down.
func (m *Mesh) callBack(entry *directory.Entry, f func()) (called bool) {
	m.calling.RLock()
	defer m.calling.RUnlock()
	if entry.Down() != nil {
		return false
	}
	f()
	return true
}

// Forget drops what is kept for an incarnation that is down. No callback concerns it
// afterwards, so its rank may pass to another.
func (m *Mesh) Forget(entry *directory.Entry) {
	m.calling.Lock()
	defer m.calling.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.states, entry)
}

// fail calls OnFail, unless the rank is linked or down, or the mesh is closed.
func (m *Mesh) fail(d *dialState, err error) {
	d.setUpMu.Lock()
	defer d.setUpMu.Unlock()
	m.failLocked(d, err)
}

// failLocked is fail for a caller that holds d.setUpMu.
func (m *Mesh) failLocked(d *dialState, err error) {
	if d.transport == "" && d.stopped() == nil {
		m.callBack(d.entry, func() { m.config.OnFail(d.entry.Rank, err) })
	}
}

// publishLocked completes c and gives it to OnLink, which is the last step of a
// set-up. The caller holds d.setUpMu.
func (m *Mesh) publishLocked(d *dialState, c Connection, agreed Settings) {
	c.Replaces = d.transport != ""
	c.Checksum = agreed.wantsChecksum(c.Transport)
	d.transport = c.Transport
	d.dialled.Store(true)
	m.config.Log.Debug("connected", "peer", d.entry.Rank, "transport", c.Transport, "why", c.Why)
	called := m.callBack(d.entry, func() { m.config.OnLink(d.entry.Rank, c) })
	if !called {
		c.Close()
	}
	if !c.Replaces {
		close(d.linked)
	}
}
