package collective

import (
	"context"
	"slices"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// port is the Port of an engine.
type port struct {
	*network
	latest  uint64 // the highest incarnation that a member can have
	why     wait.Reason
	changed notify.List
	watcher poller.Watcher
	open    atomic.Int64

	// The transfers since the port was last settled.
	pushes   []*push
	landings []*landing
}

func (p *port) Post(to int, record []byte) {
	if member := p.engine.Peers.Get(to); member.Incarnation <= p.latest {
		post(member.Outbox, record)
	}
}

func (p *port) Wait(ctx context.Context, ready func() bool) error {
	err := p.engine.Wait(ctx, &p.changed, p.why, ready)
	if err != nil && ctx.Err() != nil {
		return ctx.Err() // the caller says what it waited for
	}
	return err
}

func (p *port) Watch(m *transport.Mailbox, number uint64) bool {
	return p.engine.Poller.Watch(&p.watcher, m, number)
}

func (p *port) Wake() { p.changed.Wake() }

func (p *port) Settled() bool {
	if p.open.Load() > 0 {
		return false
	}
	clear(p.pushes)
	clear(p.landings)
	p.pushes, p.landings = p.pushes[:0], p.landings[:0]
	return true
}

func (p *port) Busy(peer int) bool {
	return slices.ContainsFunc(p.pushes, func(s *push) bool { return s.to == peer && !s.finished.Load() }) ||
		slices.ContainsFunc(p.landings, func(r *landing) bool { return r.from == peer && !r.finished.Load() })
}

func (p *port) finish(finished *atomic.Bool) {
	finished.Store(true)
	open := p.open.Dec()
	if open == 0 {
		p.Wake()
	}
}

func (p *port) Cancel() {
	for _, s := range p.pushes {
		s.Cancel(context.Canceled)
	}
	for _, r := range p.landings {
		p.forget(r)
		r.mu.Lock()
		r.cancelled = true
		r.mu.Unlock()
	}
	p.pushes, p.landings = nil, nil
}

// A push is the xmit.Framer of its transfer.
type push struct {
	xmit.Transfer
	source   gather.Cursor
	port     *port
	to       int
	ticket   uint64
	finished atomic.Bool
}

func (p *port) Push(to int, ticket uint64, src []byte) {
	s := &push{source: gather.Slice(src), port: p, to: to, ticket: ticket}
	s.Source, s.Size, s.Framer = &s.source, len(src), s
	p.open.Inc()
	if member := p.engine.Peers.Get(to); member.Incarnation <= p.latest {
		p.pushes = append(p.pushes, s)
		member.Outbox.Start(&s.Transfer, xmit.Immediate)
	}
}

func (s *push) Frame(body []byte, offset, n int) (wire.Head, []byte, int) {
	return wire.NewHead(fragmentKind, wire.Quiet), wire.AppendWords(body, s.ticket, uint64(offset)), n
}

func (s *push) Done(_ int, err error) {
	if err == nil {
		s.port.finish(&s.finished)
	}
}

// A landing is memory that a peer may fill, with fragments in any order.
type landing struct {
	port     *port
	ticket   uint64
	from     int
	dst      []byte
	begun    int // bytes whose fragments have begun; only the link's reader uses it
	missing  int // bytes that have not landed; only the link's reader uses it
	finished atomic.Bool

	mu        sync.Mutex // held while dst is written
	cancelled bool
}

func (p *port) Expect(from int, dst []byte) uint64 {
	r := &landing{port: p, from: from, dst: dst, missing: len(dst)}
	p.landings = append(p.landings, r)
	p.open.Inc()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tickets++
	r.ticket, p.expected[p.tickets] = p.tickets, r
	return r.ticket
}

func (n *network) forget(r *landing) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.expected, r.ticket)
}

func (n *network) takeFragment(from int, h wire.Head, body []byte, size int) (peer.Sink, error) {
	if len(body) != 16 {
		return nil, wire.Malformed(h, "it is cut short")
	}
	n.mu.Lock()
	r, offset := n.expected[wire.Word(body, 0)], wire.Word(body, 1)
	n.mu.Unlock()
	if r == nil {
		return nil, nil // cancelled
	}
	if r.from != from || size == 0 || size > len(r.dst)-r.begun || offset > uint64(len(r.dst)-size) {
		return nil, wire.Malformed(h, "it lies outside its transfer")
	}
	r.begun += size
	return &sink{landing: r, cursor: gather.Slice(r.dst[offset:][:size]), size: size}, nil
}

type sink struct {
	*landing
	cursor gather.Cursor
	size   int
}

func (s *sink) Acquire() gather.Walker {
	s.mu.Lock()
	if s.cancelled {
		return nil
	}
	return &s.cursor
}

func (s *sink) Release() { s.mu.Unlock() }

func (s *sink) Done(err error) {
	if err != nil {
		return
	}
	s.missing -= s.size
	if s.missing == 0 {
		s.port.forget(s.landing)
		s.port.finish(&s.finished)
	}
}
