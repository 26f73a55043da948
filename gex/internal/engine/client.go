package engine

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// maxRedialPause is the longest that a client waits before it looks for a member again.
const maxRedialPause = time.Second

// client keeps a client linked to one member after another. Each is an incarnation of rank 0.
type client struct {
	e       *Engine
	first   link
	running sync.WaitGroup
}

// link is a client's link, and its member's address and heartbeat time.
type link struct {
	mesh.Connection
	address   net.Addr
	heartbeat time.Duration
}

func newClient(e *Engine) *client {
	c := &client{e: e}
	e.Peers.OnRecord(wire.Dismiss, func(int, wire.Head, []byte) error {
		p := e.Peers.Get(0)
		e.Router.Drain(0)
		c.running.Go(func() { c.finishWith(p) })
		return nil
	})
	e.Peers.OnDown(func(down *errs.PeerError, _ bool) {
		if down.Rank == 0 {
			e.Router.Drain(0)
		}
	})
	e.OnJoin(func(context.Context) error {
		c.running.Go(c.run)
		return nil
	})
	e.OnStop(c.running.Wait)
	return c
}

// meet is Engine.meet for a client.
func (c *client) meet(ctx context.Context) (set *transport.Waitset, err error) {
	c.first, err = c.dial(ctx, func(err error) bool {
		c.e.Job.SetObstacle(err)
		return !lasting(err)
	})
	if err != nil {
		return nil, err
	}
	c.e.Job.SetObstacle(nil)
	if mine := c.e.Settings.Heartbeat; mine != defaultHeartbeat && mine != c.first.heartbeat {
		c.e.Log.Warn("gex: a client has its member's heartbeat time, not its own: set Heartbeat (GEX_HEARTBEAT) on the members",
			"member", c.first.heartbeat, "client", mine)
	}
	set, err = transport.NewWaitset()
	if err != nil {
		c.first.Close()
	}
	return set, err
}

// dial looks for a member, for as long as goOn says so of each failure.
func (c *client) dial(ctx context.Context, goOn func(error) bool) (link, error) {
	var last error
	excused := false
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, maxRedialPause) {
		host, err := bootstrap.FindMember(ctx, c.e.Job, func(ctx context.Context, credentials auth.Credentials, raw net.Conn) (*mesh.Host, error) {
			return mesh.Visit(ctx, credentials, c.e.Settings.forMesh(), raw)
		})
		if err == nil {
			l := link{address: host.RemoteAddr(), heartbeat: max(host.Heartbeat, minHeartbeat)}
			l.Connection, err = host.Link(ctx)
			if err == nil {
				return l, nil
			}
			if !excused && !lasting(err) { // That member has just gone, and others may be there.
				excused = true
				continue
			}
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if ctx.Err() == nil && !goOn(err) {
			return link{}, err
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-ctx.Done():
			return link{}, fmt.Errorf("%w: %w", last, ctx.Err())
		}
	}
}

func (c *client) run() {
	e := c.e
	for l := c.first; ; {
		p := e.Peers.Get(0)
		p.SetName(fmt.Sprint("the member at ", l.address))
		e.Peers.Attach(0, l.Connection)
		c.watch(p, l.heartbeat)
		if leaving, _ := e.Peers.Leaving(); leaving {
			return
		}
		var err error
		l, err = c.dial(e.Context, func(err error) bool {
			e.Router.Stranded.Store(fmt.Errorf("%w, and %w", p.Down().Err, err))
			e.Progress.Wake()
			return true
		})
		if err != nil {
			return
		}
		e.Peers.Replace(directory.Member{Incarnation: p.Incarnation + 1})
		e.Router.Stranded.Store(nil)
		e.Progress.Wake()
	}
}

// watch exchanges heartbeats with a member until that is down, or the engine closes.
func (c *client) watch(p *peer.Peer, heartbeat time.Duration) {
	e, beats := c.e, time.NewTicker(heartbeat/10)
	defer beats.Stop()
	for {
		select {
		case <-p.Context().Done():
			return
		case <-e.Context.Done():
			return
		case <-beats.C:
		}
		e.Peers.Ping()
		counted := make(chan []peer.Contact, 1)
		accepted := e.Poller.Do(func() { counted <- e.Peers.Beat() })
		if !accepted {
			return
		}
		if contacts := <-counted; len(contacts) > 0 && contacts[0].Silence >= peer.ClientSilence {
			p.Fail(fmt.Errorf("%w for more than the heartbeat time of %v", errs.ErrSilent, heartbeat))
		}
	}
}

// finishWith hangs up on a member that leaves, once it has answered all that it has accepted.
func (c *client) finishWith(p *peer.Peer) {
	e := c.e
	why := wait.Reason{What: "the answers of a member that leaves", Rank: 0}
	if e.Wait(e.Context, &e.Progress, why, func() bool { return e.Completions.Pending(0) == 0 || p.Down() != nil }) == nil {
		_ = p.Outbox.Post(wire.NewHead(wire.Bye, 0), nil, nil, xmit.ByReader) // Fail writes it
		p.Fail(errs.ErrFinished)
	}
}
