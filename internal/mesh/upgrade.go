package mesh

import (
	"context"
	"fmt"
	"net"

	"github.com/activemsg/activemsg/internal/errs"
)

// Upgrade tries shared memory again for a peer that is on a socket. On success
// both ranks get one OnLink with Replaces, on failure neither does. It returns
// nil if the pair is on shared memory already. If ctx ends first, an attempt
// that both ranks have begun still runs to its end.
func (m *Mesh) Upgrade(ctx context.Context, rank int) error {
	if err := m.checkPeer(rank); err != nil {
		return err
	}
	if t := m.config.Transport; t != Auto && t != Shm {
		return fmt.Errorf("%w: the transport is set to %s; shared memory needs auto or shm", errs.ErrConfig, t)
	}
	m.Connect(rank)
	p := m.peer(rank)
	ctx, release := p.within(ctx)
	defer release()
	done := make(chan error, 1)
	if !m.spawn(func() { done <- m.requestUpgrade(ctx, p) }) {
		return errs.ErrClosed
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (m *Mesh) requestUpgrade(ctx context.Context, p *peer) error {
	select {
	case <-p.linked:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if p.onShm() {
		return nil
	}
	conn, err := m.dial(ctx, p, request{purpose: forUpgrade})
	if err != nil {
		return fmt.Errorf("no shared memory with rank %d: %w", p.rank, err)
	}
	if err = m.upgrade(p, conn.(*net.UnixConn)); err != nil && p.onShm() {
		return nil
	}
	return err
}

func (p *peer) onShm() bool {
	p.turn.Lock()
	defer p.turn.Unlock()
	return p.transport == Shm
}

func (m *Mesh) upgrade(p *peer, conn *net.UnixConn) error {
	defer conn.Close()
	if err := m.arbitrate(p, conn, func() bool { return p.transport != "" && p.transport != Shm }); err != nil {
		return err
	}
	defer p.turn.Unlock()
	link, err := m.requireHandOver(p.ctx, p, conn, m.leads(p))
	if err == nil {
		m.publish(p, Connection{Link: link, Transport: Shm, Why: "the hand-over worked when tried again"})
	}
	return err
}
