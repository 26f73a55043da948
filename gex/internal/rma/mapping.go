package rma

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/host"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/segment"
	"github.com/activemsg/activemsg/internal/wire"
)

// maxAttempts bounds what is remembered of a peer's segments that are not mapped.
const maxAttempts = 1024

// Map maps r's segment now, bringing up the rings first if they had failed.
func (m *Memory) Map(ctx context.Context, r segment.Ref) error {
	s, _, err := m.pinMapped(ctx, r, segment.Read)
	if err == nil {
		s.Unpin()
	}
	return err
}

// pinMapped maps r's segment if need be, and pins it.
func (m *Memory) pinMapped(ctx context.Context, r segment.Ref, access segment.Access) (*segment.Segment, []byte, error) {
	if err := m.checkBlocking(ctx, r, segment.Read); err != nil {
		return nil, nil, err
	}
	rank := int(r.Rank)
	if !m.owns(r) && m.remote(rank).mapped.Find(r) == nil {
		err := m.upgrade(ctx, rank)
		if err == nil {
			err = m.attach(ctx, r)
		}
		switch down := m.e.Down(rank); {
		case err == nil:
		case down != nil:
			return nil, nil, down
		case ctx.Err() != nil:
			return nil, nil, ctx.Err()
		case errors.Is(err, errs.ErrStaleReference):
			return nil, nil, err
		default:
			return nil, nil, fmt.Errorf("%w, so rank %d serves the accesses: %w", errs.ErrNotMapped, rank, err)
		}
	}
	s, mem, err := m.direct(r, access)
	if s == nil && err == nil {
		err = r.Stale()
	}
	return s, mem, err
}

// View maps r's segment, and returns r's bytes for the program to keep.
func (m *Memory) View(ctx context.Context, r segment.Ref) ([]byte, error) {
	if r.ReadOnly() && !m.owns(r) {
		return nil, fmt.Errorf("%w, and a slice would allow stores: use Get", r.Unwritable())
	}
	s, mem, err := m.pinMapped(ctx, r, segment.Write)
	if err != nil {
		return nil, err
	}
	defer s.Unpin()
	s.View()
	return mem, nil
}

// upgrade brings up the rings with a rank, unless it has them.
func (m *Memory) upgrade(ctx context.Context, rank int) error {
	if m.e.Peers.Get(rank).Path().Transport == mesh.Shm {
		return nil
	}
	if err := host.CanReceive(); err != nil {
		return err
	}
	m.e.Peers.Connect(rank)
	return m.e.Mesh.Upgrade(ctx, rank)
}

// mapSoon maps r's segment in the background, if that may work and has not been tried.
func (m *Memory) mapSoon(r segment.Ref) {
	if !r.Shared() || m.e.Peers.Get(int(r.Rank)).Path().Transport != mesh.Shm {
		return
	}
	p := m.remote(int(r.Rank))
	p.mu.Lock()
	if len(p.attempts) >= maxAttempts {
		p.forgetFailuresLocked()
	}
	_, tried := p.attempts[r.Key]
	tried = tried || len(p.attempts) >= maxAttempts
	if !tried {
		if p.attempts == nil {
			p.attempts = map[uint64]bool{}
		}
		p.attempts[r.Key] = false
	}
	p.mu.Unlock()
	if !tried {
		m.spawn(func() { m.attempt(p, r) })
	}
}

func (m *Memory) attempt(p *remote, r segment.Ref) {
	err := m.attach(m.e.Context, r)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.attempts[r.Key] = true
	if err == nil {
		delete(p.attempts, r.Key)
	}
}

func (p *remote) forgetFailuresLocked() {
	maps.DeleteFunc(p.attempts, func(_ uint64, failed bool) bool { return failed })
}

// retry lets failed mappings be tried again, and tries rings again with the
// peers on this host that fell back on their socket.
func (m *Memory) retry() {
	for rank := range m.e.Peers.All() {
		p := m.remote(rank)
		p.mu.Lock()
		p.forgetFailuresLocked()
		p.mu.Unlock()
		if m.e.Settings.Transport != mesh.Auto || m.e.Peers.Get(rank).Path().Transport != mesh.Unix || m.e.Down(rank) != nil {
			continue
		}
		underWay := p.upgrading.Swap(true)
		if !underWay {
			m.spawn(func() {
				defer p.upgrading.Store(false)
				if err := m.e.Mesh.Upgrade(m.e.Context, rank); err != nil {
					m.e.Log.Debug("gex: a peer stays on its socket", "peer", rank, "error", err)
				}
			})
		}
	}
}

// attach fetches a segment's descriptor and maps it. Nothing is left if it fails.
func (m *Memory) attach(ctx context.Context, r segment.Ref) error {
	p := m.remote(int(r.Rank))
	select {
	case p.fetching <- struct{}{}:
		defer func() { <-p.fetching }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if p.mapped.Find(r) != nil {
		return nil
	}
	whole, file, err := m.fetch(ctx, r)
	if err == nil {
		defer file.Close()
		err = p.mapped.Attach(whole, file, &m.room, m.fault)
	}
	leaving, _ := m.e.Peers.Leaving()
	moot := ctx.Err() != nil || leaving || m.e.Down(int(r.Rank)) != nil || errors.Is(err, errs.ErrStaleReference)
	if err != nil && !moot {
		m.noteUnmapped("gex: a peer's segment is not mapped, so its owner serves the accesses", err, slog.Int("peer", int(r.Rank)))
	}
	return err
}

func (m *Memory) takeFreed(from int, _ wire.Head, body []byte) error {
	m.remote(from).mapped.Drop(refAt(body, 0))
	return nil
}
