package rma

import (
	"context"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/segment"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// A strategy is a way to land a long message's payload before its header.
type strategy int

const (
	// ordered: the payload goes just ahead of the header, in the pair's queue.
	ordered strategy = iota
	// putFirst: a put, by stores or over all lanes; the header follows its answer.
	putFirst
	// reverseGet: the target gets the payload; the header follows its answer.
	reverseGet
	strategies
)

// reverseGetFrom is the size from which one copy fewer repays a round trip.
const reverseGetFrom = 256 << 10

// Long is a long message: a put, and then a message whose payload is the put's Ref.
type Long struct {
	Transfer
	Route *engine.Route
}

// Send sends l. With no watchers it returns when the source is free. Every
// watcher hears once, whatever it returns.
func (m *Memory) Send(ctx context.Context, l *Long, header []byte, watchers []completion.Watcher) error {
	to := int(l.Remote.Ref.Rank)
	err := l.check()
	if err == nil {
		err = m.check(ctx, l.Remote.Ref, segment.Write)
	}
	if err != nil {
		err = l.Route.NotSent(to, err)
		m.e.Completions.Tell(err, watchers...)
		return err
	}
	n := notice{route: l.Route, to: to}
	var head wire.Head
	if len(watchers) > 0 {
		n.pair, head, n.id, err = l.Route.Begin(ctx, to, segment.RefSize, watchers)
	} else {
		n.pair, head, err = l.Route.Pair(to, segment.RefSize)
		err = l.Route.NotSent(to, err)
	}
	if err != nil {
		return err
	}
	n.head = head.With(wire.Long)
	if forced := m.e.Settings.Long; forced == "auto" || forced == "put" || m.owns(l.Remote.Ref) {
		if done, err := m.moveDirect(ctx, &l.Transfer); done {
			m.count.long[putFirst].Inc()
			if err == nil {
				err = n.send(ctx, header, l.Remote.Ref)
			}
			return n.end(err)
		}
	}
	// Only a caller that can wait, and has no other way to hear, waits.
	return m.sendServed(ctx, l, &heldNotice{notice: n}, header, len(watchers) == 0 && !m.e.MustNotWait())
}

// notice is the message that follows a payload.
type notice struct {
	route *engine.Route
	pair  *xmit.Pair
	head  wire.Head
	to    int
	id    completion.ID // 0 if it has no watchers
}

func (n *notice) send(ctx context.Context, header []byte, r segment.Ref) error {
	var reference [segment.RefSize]byte
	return n.route.Admit(ctx, n.pair, func(spill *xmit.Overflow) error {
		return n.pair.Send(n.head, uint64(n.id), header, r.Append(reference[:0]), spill)
	})
}

// end ends the message's local stage: it has left, or for cause never will.
func (n *notice) end(cause error) error {
	err := n.route.NotSent(n.to, cause)
	if n.id != 0 {
		n.route.Engine.Completions.Local(n.id, err)
	}
	return err
}

// choose returns the strategy for a payload that cannot be stored directly, and
// for reverseGet the source's Ref if it has one already.
func (m *Memory) choose(l *Long, cancellable bool) (strategy, segment.Ref) {
	source, settings := l.Local.Peek(), &m.e.Settings
	size := l.Local.Len()
	contiguous := len(source) == size && uint64(size) == l.Remote.Ref.Len && len(l.Remote.Pieces) == 0
	transport := m.e.State(int(l.Remote.Ref.Rank)).Transport
	switch auto := settings.Long == "auto"; {
	case settings.Long == "get" && contiguous:
		return reverseGet, segment.Ref{}
	case settings.Long == "get", settings.Long == "put",
		auto && settings.Lanes > 1 && size > settings.FragmentSize && (transport == mesh.TCP || transport == mesh.TLS):
		return putFirst, segment.Ref{}
	case auto && transport == mesh.Shm && contiguous && size >= reverseGetFrom && !cancellable:
		// The target maps the source and copies once. Nothing can stop it then.
		if r, shared := m.table.Locate(source); shared {
			return reverseGet, r
		}
	}
	return ordered, segment.Ref{}
}

// sendServed sends the payload as an op, and holds the message's place in the
// order until the op says whether it may go.
func (m *Memory) sendServed(ctx context.Context, l *Long, n *heldNotice, header []byte, waits bool) error {
	o := m.newOp("a long message", l.Remote.Ref.Rank)
	// A notice with a slot has waited for room, and must not wait again while it holds one.
	if n.id == 0 || m.e.MustNotWait() {
		if err := o.admitSource(ctx, &l.Transfer); err != nil {
			return n.end(err)
		}
	}
	how, source := m.choose(l, waits)
	m.count.long[how].Inc()
	n.heard = waits || n.id != 0
	cancel := o.cancel
	if how == ordered {
		o.onSent = n.decide // if the owner refuses the payload, so will resolve
		o.startPut(&l.Transfer, n.pair, nil)
	}
	if err := n.hold(ctx, header, l.Remote.Ref); err != nil {
		if how == ordered {
			o.cancel(err)
		}
		return n.end(err)
	}
	switch how {
	case putFirst:
		o.onEnd = n.decide
		o.startPut(&l.Transfer, nil, nil)
	case reverseGet:
		cancel = o.startPull(l.Remote.Ref, l.Local.Peek(), source, n.decide)
	}
	if !waits {
		return nil
	}
	why := poller.Reason{What: "room for a long message", Rank: n.to}
	if err := m.e.Wait(ctx, &n.changed, why, n.ended.Load); err != nil {
		cancel(err)
		n.decide(err)
	}
	return n.route.NotSent(n.to, n.outcome())
}

// heldNotice is a notice that keeps its place while its payload is under way.
// Whichever of hold and decide comes second commits or cancels it.
type heldNotice struct {
	notice
	prepared xmit.Prepared
	heard    bool

	mu            sync.Mutex
	held, decided bool
	cause         error

	ended   atomic.Bool
	changed notify.List
}

func (n *heldNotice) hold(ctx context.Context, header []byte, r segment.Ref) error {
	err := n.route.Admit(ctx, n.pair, func(spill *xmit.Overflow) (err error) {
		n.prepared, err = n.pair.Prepare(n.head, uint64(n.id), header, segment.RefSize, spill)
		return err
	})
	if err != nil {
		return err
	}
	r.Append(n.prepared.Payload[:0])
	n.mu.Lock()
	n.held = true
	n.releaseIf(n.decided)
	return nil
}

// decide lets the message go, or with a cause drops it. Only the first call counts.
func (n *heldNotice) decide(cause error) {
	n.mu.Lock()
	first := !n.decided
	if first {
		n.decided, n.cause = true, cause
	}
	n.releaseIf(first && n.held)
}

// releaseIf unlocks first, because Commit can run other messages' decide.
func (n *heldNotice) releaseIf(ready bool) {
	cause := n.cause
	if n.mu.Unlock(); !ready {
		return
	}
	if cause != nil {
		n.prepared.Cancel()
	} else if cause = n.prepared.Commit(segment.RefSize, xmit.Now); cause != nil {
		n.mu.Lock()
		n.cause = cause
		n.mu.Unlock()
	}
	if cause != nil && !n.heard {
		n.route.Engine.Report(n.route.NotSent(n.to, cause))
	}
	_ = n.end(cause) // outcome has it
	n.ended.Store(true)
	n.changed.Wake()
}

func (n *heldNotice) outcome() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.cause
}
