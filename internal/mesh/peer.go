package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/errs"
)

var errDeclaredDead = errors.New("it has been declared dead")

// A peer is the state of one pair, made at first use.
type peer struct {
	rank   int
	ctx    context.Context // ends, with the reason, when the peer fails or is refused, and at Close
	cancel context.CancelCauseFunc
	lanes  chan lane     // accepted lanes, on their way to the set-up that awaits them
	linked chan struct{} // closed after the first OnLink

	dialled  atomic.Bool
	local    atomic.Bool // a hand-over has worked
	obstacle atomic.Error

	// turn is held through a set-up and its callback. Whoever holds it waits
	// only for things that ctx ends.
	turn      sync.Mutex
	transport string // of the latest OnLink
}

type lane struct {
	index int
	conn  net.Conn
}

func (m *Mesh) peer(rank int) *peer {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peers[rank]
	if p == nil {
		p = &peer{rank: rank, lanes: make(chan lane), linked: make(chan struct{})}
		p.ctx, p.cancel = context.WithCancelCause(m.ctx)
		m.peers[rank] = p
	}
	return p
}

func (m *Mesh) checkPeer(rank int) error {
	if rank < 0 || rank >= m.config.Size || rank == m.config.Rank {
		return fmt.Errorf("%w: %d is not a peer of rank %d in a job of %d", errs.ErrUnknownRank, rank, m.config.Rank, m.config.Size)
	}
	return nil
}

// within returns a context that ends with either ctx or the peer.
func (p *peer) within(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(p.ctx, func() { cancel(context.Cause(p.ctx)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Refuse gives rank up for good: dialling stops, without OnFail, and its own
// dials fail with ErrRefused. Refuse does not wait, so a callback that is
// already under way may still arrive.
func (m *Mesh) Refuse(rank int) { m.peer(rank).cancel(errDeclaredDead) }

// Check asks after rank, even one that was refused. It returns nil if rank
// answers, ErrGone if it has exited or closed, and ErrRefused if it has given
// this rank up. While rank is silent, Check waits.
func (m *Mesh) Check(ctx context.Context, rank int) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(m.ctx, func() { cancel(errs.ErrClosed) })()
	p := m.peer(rank)
	conn, err := m.dial(ctx, p, request{purpose: forCheck})
	if err == nil {
		conn.Close()
	}
	// Without TCP a job works only if all its Unix sockets are in reach.
	if errors.Is(err, ErrNotLocal) && m.addresses[rank].kernel == m.self.kernel {
		return ErrGone
	}
	return err
}

// Obstacle returns the latest error that made a dial to rank try again, or nil.
func (m *Mesh) Obstacle(rank int) error { return m.peer(rank).obstacle.Load() }

// fail reports that the peer will never be linked, unless its fate is already
// known. The caller holds the turn.
func (m *Mesh) fail(p *peer, err error) {
	if p.transport == "" && p.ctx.Err() == nil {
		p.cancel(err)
		m.config.OnFail(p.rank, err)
	}
}

func (m *Mesh) failInTurn(p *peer, err error) {
	p.turn.Lock()
	defer p.turn.Unlock()
	m.fail(p, err)
}

// publish is the last step of a set-up. The caller holds the turn.
func (m *Mesh) publish(p *peer, c Connection) {
	c.Replaces = p.transport != ""
	p.transport = c.Transport
	p.dialled.Store(true)
	m.config.Log.Debug("connected", "peer", p.rank, "transport", c.Transport, "why", c.Why)
	m.config.OnLink(p.rank, c)
	if !c.Replaces {
		close(p.linked)
	}
}
