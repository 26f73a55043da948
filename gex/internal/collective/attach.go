package collective

import (
	"errors"
	"fmt"
	"sync"

	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

const (
	recordKind   = wire.CollectiveKinds + iota // a record of this package
	fragmentKind                               // bulk: ticket offset
)

// Attach returns the node of an engine that has not joined yet.
func Attach(e *engine.Engine) *Node {
	net := &network{engine: e, expected: map[uint64]*landing{}}
	n := NewNode(net, e.Log, e.Rank)
	e.Peers.OnRecord(recordKind, func(from int, _ wire.Head, body []byte) error { return n.Receive(from, body) })
	e.Peers.OnBulk(fragmentKind, net.takeFragment)
	e.Peers.OnDown(func(err *errs.PeerError, clean bool) {
		n.PeerDown(err.Rank, err.Err, clean || errors.Is(err, errs.ErrDeparted) && !errors.Is(err, errs.ErrAborted))
	})
	e.Peers.OnReplace(n.dropEarly)
	e.OnStart(func() { n.start(e.Rank) })
	e.OnStop(func() { n.Close(errs.ErrClosed) })
	return n
}

// network is the Network of an engine.
type network struct {
	engine *engine.Engine

	mu       sync.Mutex
	tickets  uint64
	expected map[uint64]*landing
}

func (n *network) Post(to int, record []byte) { post(n.engine.Outbox(to), record) }

// post drops errors, which only say that the peer is down or the engine closed.
func post(to *xmit.Outbox, record []byte) {
	if header(record).kind() >= kindAsk { // sent by anyone, to a rank that may be doing anything
		_ = to.Post(wire.NewHead(recordKind, 0), record, nil, xmit.ByInjector)
		return
	}
	_ = to.Post(wire.NewHead(recordKind, wire.Quiet), record, nil, xmit.Immediate)
}

func (n *network) MayWait() error {
	if n.engine.MustNotWait() {
		return fmt.Errorf("%w: a collective waits for other ranks; call it from a concurrent handler, or use Team.Start", errs.ErrWouldDeadlock)
	}
	return n.engine.AsMember()
}

func (n *network) Down(rank int) *errs.PeerError { return n.engine.Down(rank) }

func (n *network) Size() int { return n.engine.Size() }

func (n *network) Incarnation(rank int) uint64 { return n.engine.Directory.Get(rank).Incarnation }

func (n *network) Lost(rank int) { n.engine.Job.Lost(rank) }

func (n *network) Idle() bool {
	busy, _ := n.engine.Dispatcher.Load()
	return busy == 0
}

func (n *network) Mailbox(rank int) *transport.Mailbox { return n.engine.Outbox(rank).Mailbox() }

func (n *network) NewPort(what fmt.Stringer, latest uint64) Port {
	return &port{network: n, latest: latest, why: wait.Reason{What: "collective", Rank: -1, Detail: what}}
}
