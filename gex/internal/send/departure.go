package send

import (
	"context"
	"errors"
	"fmt"

	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/xmit"
)

// ErrClient refuses a client what only a member can do.
var ErrClient = fmt.Errorf("%w: a client can only make calls and open streams", errs.ErrInvalid)

// Drain follows the news that a rank is leaving, or that a client's member has gone. When it
// returns, every message to the rank is in its outbox, or has failed as not sent, or will.
func (r *Router) Drain(rank int) {
	entry := r.Directory.Get(rank)
	r.mu.Lock()
	entry.MarkLeaving()
	r.dropWaysLocked(rank, func(way *xmit.Route) bool {
		way.Close(entry.Leaving()) // for the senders that have found it already
		return true
	})
	r.mu.Unlock()
	if r.OnDrain != nil {
		r.OnDrain(rank)
	}
}

// forget drops what was known of a rank's last incarnation. Senders may have found the new one already.
func (r *Router) forget(rank int) {
	p := r.peers.Get(rank)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dropWaysLocked(rank, func(way *xmit.Route) bool { return way.Outbox != p.Outbox })
	for _, t := range r.entries {
		if known := t.remotes[rank]; known != nil && known.of != p.Entry {
			delete(t.remotes, rank)
		}
		delete(t.askers, rank)
	}
}

// dropWaysLocked has the next message to a rank find its way anew, and forgets the ways that drop chooses.
func (r *Router) dropWaysLocked(rank int, drop func(*xmit.Route) bool) {
	for _, t := range r.entries {
		for _, route := range t.routes {
			for to, way := range route.ways {
				if to.rank != rank {
					continue
				}
				route.ready.Set(rank, nil)
				if drop(way) {
					delete(route.ways, to)
				}
			}
		}
	}
}

func isPeerError(err error) bool {
	_, is := errors.AsType[*errs.PeerError](err)
	return is
}

// Missed says whether a client's message has failed, unsent, only because its member went as it
// set out. It can then begin again, and waits for the next member.
func (m *Message) Missed(err error) bool {
	r := m.Route
	if !r.Router.Client || !isPeerError(err) || !errors.Is(err, errs.ErrNotSent) {
		return false
	}
	r.Router.mu.Lock()
	defer r.Router.mu.Unlock()
	if r.ready.Get(0) == m.Way && m.Way.Outbox.Err() != nil {
		r.ready.Set(0, nil) // an outbox fails before Drain is called
	}
	return r.ready.Get(0) != m.Way
}

// findMember is find for a client.
func (r *Route) findMember(ctx context.Context, mayWait bool) (*xmit.Route, error) {
	for {
		if err := r.awaitMember(ctx, mayWait); err != nil {
			return nil, err
		}
		if way, err := r.find(ctx, 0, mayWait); !mayWait || !isPeerError(err) {
			return way, err
		}
	}
}

// awaitMember has a client's call wait while the client moves to another member, unless that
// has failed once already.
func (r *Route) awaitMember(ctx context.Context, mayWait bool) error {
	router := r.Router
	if r.Handler.Kind == dispatch.Messages {
		return ErrClient
	}
	linked := func() bool {
		member := router.Directory.Get(0)
		return member.Down() == nil && member.Leaving() == nil
	}
	if mayWait {
		why := wait.Reason{What: "another member", Rank: -1}
		if router.Directory.Get(0).Down() == nil {
			why.What = "this client's calls and streams to end at its member, which is leaving"
		}
		err := router.Poller.Wait(ctx, router.Progress, why, func() bool { return linked() || router.Stranded.Load() != nil })
		if err != nil {
			return err
		}
	}
	if stranded := router.Stranded.Load(); stranded != nil && !linked() {
		return &errs.PeerError{Rank: 0, Err: stranded}
	}
	return nil
}
