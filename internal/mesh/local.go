package mesh

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/activemsg/activemsg/internal/errs"
)

const parallelProbes = 8

// Serve offers a service to the ranks on this host; call it before Start.
// f runs on a goroutine of its own and owns c. Close waits for f, so c is
// closed under a running f at Close, and when its rank is refused.
func (m *Mesh) Serve(service string, f func(rank int, c *net.UnixConn)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.services[service] = f
}

func (m *Mesh) service(p *peer, name string, conn *net.UnixConn) (func(), error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := m.services[name]
	if f == nil {
		return nil, fmt.Errorf("rank %d offers no service %q", m.config.Rank, name)
	}
	return func() {
		closed := make(chan struct{})
		stop := context.AfterFunc(p.ctx, func() {
			conn.Close()
			close(closed)
		})
		if f(p.rank, conn); !stop() {
			<-closed // or the descriptor could outlive Close
		}
	}, nil
}

// Open returns an authenticated connection to a service of another rank, or
// an error that matches ErrNotLocal if that rank is not on this host.
func (m *Mesh) Open(ctx context.Context, rank int, service string) (*net.UnixConn, error) {
	if err := m.checkPeer(rank); err != nil {
		return nil, err
	}
	p := m.peer(rank)
	ctx, release := p.within(ctx)
	defer release()
	err := context.Cause(p.ctx)
	if err == nil {
		var conn net.Conn
		if conn, err = m.dial(ctx, p, request{purpose: forService, service: service}); err == nil {
			return conn.(*net.UnixConn), nil
		}
	}
	return nil, fmt.Errorf("opening %q on rank %d: %w", service, rank, err)
}

// Local returns, in order, this rank and those with which the shared-memory
// hand-over works, whatever the Transport setting. It tries the hand-over with
// each rank for which it has not worked yet.
func (m *Mesh) Local(ctx context.Context) ([]int, error) {
	local := make([]bool, m.config.Size)
	var probes sync.WaitGroup
	for first := range parallelProbes {
		probes.Go(func() {
			for rank := first; rank < len(local) && ctx.Err() == nil; rank += parallelProbes {
				local[rank] = rank == m.config.Rank || linux && m.isLocal(ctx, m.peer(rank))
			}
		})
	}
	probes.Wait()
	if m.ctx.Err() != nil {
		return nil, errs.ErrClosed
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("finding the ranks on this host: %w", context.Cause(ctx))
	}
	var ranks []int
	for rank, is := range local {
		if is {
			ranks = append(ranks, rank)
		}
	}
	return ranks, nil
}

func (m *Mesh) isLocal(ctx context.Context, p *peer) bool {
	if p.local.Load() || p.ctx.Err() != nil {
		return p.local.Load()
	}
	ctx, release := p.within(ctx)
	defer release()
	conn, err := m.dial(ctx, p, request{purpose: forProbe})
	return err == nil && m.probe(ctx, p, conn.(*net.UnixConn), true) == nil
}

// probe does a hand-over only to see whether it works.
func (m *Mesh) probe(ctx context.Context, p *peer, conn *net.UnixConn, creator bool) error {
	defer conn.Close()
	link, err := m.requireHandOver(ctx, p, conn, creator)
	if err == nil {
		link.Close()
	}
	return err
}
