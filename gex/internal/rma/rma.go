// Package rma is remote memory access: puts, gets, atomics and long messages.
//
// An access to memory that this rank owns or has mapped is a copy, on
// the caller's goroutine. Any other is an op, which the owner's reader serves.
// Mapping is only a short cut: every access works without it.
package rma

import (
	"context"
	"fmt"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/byrank"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/host"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/segment"
)

// Memory is one rank's segments, and its accesses to everybody's.
type Memory struct {
	e       *engine.Engine
	table   *segment.Table
	remotes byrank.Table[remote]
	room    host.Mappings
	count   counters
	recent  segment.Recent

	sinks      sync.Pool // of *putSink
	background sync.WaitGroup

	mu      sync.Mutex
	stopped bool
	replies map[*reply]struct{}        // gets that are being served
	mappers map[*segment.Segment][]int // the ranks to tell when a segment is freed
	warned  map[warning]bool
}

// remote is what this rank keeps for one incarnation of another, from its first use.
type remote struct {
	*peer.Peer
	mapped    segment.Mappings
	arriving  map[completion.ID]arrival // its partly arrived puts; only the goroutine that reads its link uses this
	getter    getter
	upgrading atomic.Bool
	fetching  chan struct{} // held, by a send into it, so that one descriptor is fetched at a time
	abandoned atomic.Int64  // the cost of the ops whose callers have given up
	forgotten notify.List   // woken when that falls

	mu       sync.Mutex
	ops      map[completion.ID]*op // this rank's ops that the peer has not answered
	attempts map[uint64]bool       // by segment key: false while being mapped, true if that failed
}

// New adds remote memory to an engine that has not joined.
func New(e *engine.Engine) *Memory {
	m := &Memory{e: e, replies: map[*reply]struct{}{}, mappers: map[*segment.Segment][]int{}, warned: map[warning]bool{}}
	m.table = segment.NewTable(e.Rank, &m.room, m.fault)
	for kind, take := range m.recordFuncs() {
		e.Peers.OnRecord(kind, take)
	}
	e.Peers.OnBulk(kindPut, m.beginPut)
	e.Peers.OnBulk(kindData, m.beginData)
	e.Dispatcher.OnLong(m.resolve)
	keep := context.AfterFunc(e.Context, m.table.Close) // for an engine that never joins
	e.OnStart(func() {
		keep()
		m.table.SetRank(e.Rank)
		if e.Mesh != nil {
			e.Mesh.Serve(service, m.serveFetch)
		}
	})
	e.Peers.OnDown(func(err *errs.PeerError, _ bool) { m.remote(err.Rank).fail(err) })
	e.Router.OnDrain = m.recent.Drop // the short path does not ask whether a rank is leaving
	e.OnFlush(m.flush)
	e.OnStop(m.stop)
	return m
}

func (m *Memory) remote(rank int) *remote {
	current := func(p *remote) bool { return p.Entry == m.e.Directory.Get(rank) }
	if p := m.remotes.Get(rank); p != nil && current(p) {
		return p
	}
	return m.remotes.Renew(rank, current, func() *remote { return &remote{Peer: m.e.Peers.Get(rank), fetching: make(chan struct{}, 1)} })
}

func (m *Memory) fault(step segment.Step) error {
	if m.e.Ready() != nil || m.e.Faults.Step == nil {
		return nil
	}
	return m.e.Faults.Step(string(step))
}

// spawn runs f on a goroutine that stop waits for, unless it is too late.
func (m *Memory) spawn(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.stopped {
		m.background.Go(f)
	}
}

func (m *Memory) stop() {
	m.mu.Lock()
	m.stopped = true
	m.mu.Unlock()
	m.background.Wait()
	for _, p := range m.remotes.All() {
		p.fail(errs.ErrClosed)
	}
	segments := m.table.List()
	m.table.Close()
	for _, s := range segments {
		m.drain(s)
	}
}

func (p *remote) fail(err error) {
	p.mapped.Close()
	for _, o := range p.pending() {
		o.lose(err)
	}
}

// check finds what is wrong with a call on r before it does anything.
func (m *Memory) check(ctx context.Context, r segment.Ref, access segment.Access) error {
	switch {
	case r.Check() != nil:
		return r.Check()
	case m.e.Directory.Get(int(r.Rank)) == nil:
		return r.Stale()
	case access == segment.Write && r.ReadOnly() && !m.owns(r):
		return r.Unwritable()
	case m.e.AsMember() != nil:
		return m.e.AsMember()
	}
	if err := m.e.Directory.Get(int(r.Rank)).Leaving(); err != nil {
		return errs.NotSent(err)
	}
	return ctx.Err()
}

// checkBlocking refuses a plain handler even where the segment happens to be
// mapped, so that a program behaves alike on every transport.
func (m *Memory) checkBlocking(ctx context.Context, r segment.Ref, access segment.Access) error {
	err := m.check(ctx, r, access)
	if err == nil && !m.owns(r) && m.e.MustNotWait() {
		return fmt.Errorf("%w: a plain handler, a callback or Do must use the Async form for a peer's memory", errs.ErrWouldDeadlock)
	}
	return err
}

func (m *Memory) owns(r segment.Ref) bool { return int(r.Rank) == m.e.Rank }

// direct pins a checked reference's bytes, if they are in this address space.
// It returns no segment and no error if they are not.
func (m *Memory) direct(r segment.Ref, access segment.Access) (s *segment.Segment, mem []byte, err error) {
	if m.owns(r) {
		s, mem, err = m.table.Pin(r, segment.Read)
	} else {
		s = m.remote(int(r.Rank)).mapped.Find(r)
		if s == nil {
			m.mapSoon(r)
			return nil, nil, nil
		}
		mem, err = s.Pin(r, access)
		if err != nil && s.Retired() {
			return nil, nil, nil // the owner may be down, which an op will say
		}
	}
	if err == nil {
		m.recent.Add(s)
		if rank := int(r.Rank); m.e.Directory.Get(rank).Leaving() != nil {
			m.recent.Drop(rank) // the Add may have come after the drain's own Drop
		}
	}
	return s, mem, err
}
