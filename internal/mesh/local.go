package mesh

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/host"
)

const parallelProbes = 8

// Serve offers a service to the ranks on this host; call it before Start.
// f runs on a goroutine of its own and owns c. Close waits for f, so c is
// closed under a running f at Close, and when its rank is marked down.
func (m *Mesh) Serve(service string, f func(rank int, c *net.UnixConn)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.services[service] = f
}

func (m *Mesh) service(d *dialState, name string, conn *net.UnixConn) (func(), error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := m.services[name]
	if f == nil {
		return nil, fmt.Errorf("rank %d offers no service %q", m.config.Rank, name)
	}
	return func() {
		closed := make(chan struct{})
		stop := context.AfterFunc(d.ctx, func() {
			conn.Close()
			close(closed)
		})
		f(d.entry.Rank, conn)
		if !stop() {
			<-closed // Without this wait, the descriptor could outlive Close.
		}
	}, nil
}

// Open returns an authenticated connection to a service of another rank, or
// an error that matches ErrNotLocal if that rank is not on this host.
func (m *Mesh) Open(ctx context.Context, rank int, service string) (*net.UnixConn, error) {
	d, err := m.stateOf(rank)
	if err != nil {
		return nil, err
	}
	ctx, release := d.within(ctx)
	defer release()
	var in introduction
	err = d.stopped()
	if err == nil {
		in, err = m.dial(ctx, d, request{purpose: forService, service: service})
	}
	if err != nil {
		return nil, fmt.Errorf("opening %q on rank %d: %w", service, rank, err)
	}
	return in.Conn.(*net.UnixConn), nil
}

// Local returns, in order, this rank and those with which the shared-memory
// hand-over works, whatever the Transport setting. It tries the hand-over with
// each rank for which it has not worked yet.
func (m *Mesh) Local(ctx context.Context) ([]int, error) {
	local := make([]bool, m.config.Directory.Size())
	if err := host.CanReceive(); err != nil {
		return nil, err // or every probe would fail, as if no rank were local
	}
	var probes sync.WaitGroup
	for first := range parallelProbes {
		probes.Go(func() {
			for rank := first; rank < len(local) && ctx.Err() == nil; rank += parallelProbes {
				local[rank] = rank == m.config.Rank || linux && m.isLocal(ctx, m.stateOfEntry(m.config.Directory.Get(rank)))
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

func (m *Mesh) isLocal(ctx context.Context, d *dialState) bool {
	if d.handOverWorked.Load() || d.stopped() != nil {
		return d.handOverWorked.Load()
	}
	ctx, release := d.within(ctx)
	defer release()
	in, err := m.dial(ctx, d, request{purpose: forProbe})
	return err == nil && m.probe(ctx, d, in.Conn.(*net.UnixConn), in.agreed, true) == nil
}

// probe does a hand-over only to see whether it works.
func (m *Mesh) probe(ctx context.Context, d *dialState, conn *net.UnixConn, agreed Settings, creator bool) error {
	defer conn.Close()
	link, err := m.requireHandOver(ctx, d, conn, agreed.RingSize, creator)
	if err == nil {
		link.Close()
	}
	return err
}
