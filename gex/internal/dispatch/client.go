package dispatch

import (
	"fmt"
	"slices"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// What one client may have at a member, beside the limits in package wire.
const (
	maxClientRoutes, maxClientPairs = 1 << 10, 4
	// maxClientCalls bounds its concurrent handlers, streams and kept calls.
	maxClientCalls = 256
	// maxUnread is how much of its replies may wait before its calls are refused.
	maxUnread = 32 << 20
	// MaxClientBacklog is how much may wait in its outbox's queues before it is dropped. That is
	// more than its streams' windows and refusals can come to, if it keeps to its credit.
	MaxClientBacklog = 256 << 20
)

// client is what a member counts for one client.
type client struct {
	calls int // The lock of the dispatcher's tasks guards it.
	// ended has the pairs that have ended, whose messages may still wait. Only the reader changes it.
	ended []*flow
}

// Holds says whether messages of a client still wait. It follows Close, on any goroutine.
func (in *Inbound) Holds() bool { return slices.ContainsFunc(in.client.ended, (*flow).holds) }

func (f *flow) holds() bool {
	f.endpoint.mu.Lock()
	defer f.endpoint.mu.Unlock()
	return f.backlog > 0 || f.waiting.Load() > 0
}

// NewClientInbound is NewInbound for a client.
func (d *Dispatcher) NewClientInbound(outbox *xmit.Outbox) *Inbound {
	in := d.NewInbound(outbox, 0)
	in.client = new(client)
	return in
}

// checkClientBind keeps a client from making endpoints, or many routes.
func (in *Inbound) checkClientBind(h wire.Head, pair uint64, endpoint string) error {
	c := in.client
	c.ended = slices.DeleteFunc(c.ended, func(f *flow) bool { return !f.holds() })
	switch e := in.d.findEndpoint(endpoint); {
	case h.Tag() >= maxClientRoutes || in.flows[pair] == nil && len(in.flows)+len(c.ended) >= maxClientPairs:
		return fmt.Errorf("%w: a client may call %d handlers, over %d pairs of endpoints", errs.ErrTooLarge, maxClientRoutes, maxClientPairs)
	case e == nil || !e.Declared():
		return fmt.Errorf("%w: the member has no endpoint %q", errs.ErrNoHandler, endpoint)
	}
	return nil
}

// unread refuses the calls of a client that does not read their replies.
func (f *flow) unread() error {
	if f.client == nil {
		return nil
	}
	if queued, unordered := f.outbox.Backlog(); queued+unordered > maxUnread {
		return fmt.Errorf("%w: this client has yet to read over %d bytes of replies: make fewer calls at once", errs.ErrBusy, maxUnread)
	}
	return nil
}
