package rma

import (
	"context"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/segment"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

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

// prepare takes the message's place in the order, with room for size bytes behind r.
func (n *notice) prepare(ctx context.Context, header []byte, r segment.Ref, size int) (m xmit.Prepared, err error) {
	err = n.route.Admit(ctx, n.pair, func(spill *xmit.Overflow) (err error) {
		m, err = n.pair.Prepare(n.head, uint64(n.id), header, segment.RefSize+size, spill)
		return err
	})
	if err == nil {
		r.Append(m.Payload[:0])
	}
	return m, err
}

// carry sends the message with its payload in it, so that it is batched as any other.
func (n *notice) carry(ctx context.Context, header []byte, t *Transfer) error {
	m, err := n.prepare(ctx, header, t.Remote.Ref, t.Local.Len())
	if err != nil {
		return err
	}
	t.Local.CopyTo(m.Payload[segment.RefSize:])
	return m.Commit(len(m.Payload), xmit.Now)
}

// end ends the message's local stage: it has left, or for cause never will.
func (n *notice) end(cause error) error {
	err := n.route.NotSent(n.to, cause)
	if n.id != 0 {
		n.route.Engine.Completions.Local(n.id, err)
	}
	return err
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

func (n *heldNotice) hold(ctx context.Context, header []byte, r segment.Ref) (err error) {
	n.prepared, err = n.prepare(ctx, header, r, 0)
	if err != nil {
		return err
	}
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
	n.mu.Unlock()
	if !ready {
		return
	}
	if cause != nil {
		n.prepared.Cancel()
	} else {
		cause = n.prepared.Commit(segment.RefSize, xmit.Now)
		if cause != nil {
			n.mu.Lock()
			n.cause = cause
			n.mu.Unlock()
		}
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
