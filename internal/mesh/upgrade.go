package mesh

import (
	"context"
	"fmt"
	"net"

	"github.com/activemsg/activemsg/internal/errs"
)

// Upgrade tries shared memory again for a rank that is on a socket. On success
// both ranks get one OnLink with Replaces, on failure neither does. It returns
// nil if the pair is on shared memory already. If ctx ends first, an attempt
// that both ranks have begun still runs to its end.
func (m *Mesh) Upgrade(ctx context.Context, rank int) error {
	d, err := m.stateOf(rank)
	if err != nil {
		return err
	}
	if t := m.config.Settings.Transport; !AllowsRings(t) {
		return fmt.Errorf("%w: the transport is set to %s; shared memory needs auto or shm", errs.ErrConfig, t)
	}
	m.Connect(rank)
	ctx, release := d.within(ctx)
	defer release()
	done := make(chan error, 1)
	spawned := m.spawn(func() { done <- m.requestUpgrade(ctx, d) })
	if !spawned {
		return errs.ErrClosed
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (m *Mesh) requestUpgrade(ctx context.Context, d *dialState) error {
	select {
	case <-d.linked:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if d.onShm() {
		return nil
	}
	in, err := m.dial(ctx, d, request{purpose: forUpgrade})
	if err != nil {
		return fmt.Errorf("no shared memory with rank %d: %w", d.entry.Rank, err)
	}
	err = m.upgrade(d, in.Conn.(*net.UnixConn), in.agreed)
	if err != nil && d.onShm() {
		return nil
	}
	return err
}

func (d *dialState) onShm() bool {
	d.setUpMu.Lock()
	defer d.setUpMu.Unlock()
	return d.transport == Shm
}

func (m *Mesh) upgrade(d *dialState, conn *net.UnixConn, agreed Settings) error {
	defer conn.Close()
	err := m.arbitrateAndLock(d, conn, func() bool { return d.transport != "" && d.transport != Shm })
	if err != nil {
		return err
	}
	defer d.setUpMu.Unlock()
	link, err := m.requireHandOver(d.ctx, d, conn, agreed.RingSize, m.isLower(d))
	if err == nil {
		m.publishLocked(d, Connection{Link: link, Transport: Shm, Why: "the hand-over worked when tried again"}, agreed)
	}
	return err
}
