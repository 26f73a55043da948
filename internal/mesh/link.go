package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/transport"
)

// Connect starts to connect to another rank, unless that has been done. It
// ends in one OnLink on both ranks, or in OnFail. A peer that exists but does
// not answer is waited for until Refuse or Close.
func (m *Mesh) Connect(rank int) {
	p := m.peer(rank)
	if p.dialled.Swap(true) {
		return
	}
	m.spawn(func() {
		for p.ctx.Err() == nil {
			conn, err := m.dial(p.ctx, p, request{purpose: forLink})
			if err != nil {
				m.failInTurn(p, err)
				return
			}
			if m.establish(p, conn, true) {
				return
			}
		}
	})
}

// arbitrate decides whether conn goes ahead, which the lower rank allows if
// needed says so. On success the caller holds the turn. The lower rank must
// hear from the higher before it gives the turn up, so that errSurplus means
// on both that the connection that came first has the turn, or has had it.
func (m *Mesh) arbitrate(p *peer, conn net.Conn, needed func() bool) error {
	if !m.leads(p) {
		if err := during(p.ctx, conn, func() error { return expectOK(conn) }); err != nil {
			return err
		}
		p.turn.Lock()
		if !needed() {
			p.turn.Unlock()
			return errSurplus
		}
		return nil
	}
	p.turn.Lock()
	err := context.Cause(p.ctx)
	if err == nil && !needed() {
		_ = tell(conn, errSurplus)
		err = errSurplus
	} else if err == nil {
		err = tell(conn, nil)
	}
	if err != nil {
		p.turn.Unlock()
	}
	return err
}

func (m *Mesh) leads(p *peer) bool { return m.config.Rank < p.rank }

// establish makes conn the pair's first link, or closes it. It returns false
// if conn broke before it could settle anything.
func (m *Mesh) establish(p *peer, conn net.Conn, dialled bool) bool {
	if err := m.arbitrate(p, conn, func() bool { return p.transport == "" }); err != nil {
		conn.Close()
		return errors.Is(err, errSurplus)
	}
	defer p.turn.Unlock()
	p.dialled.Store(true)

	var c Connection
	var lanes []net.Conn
	err := during(p.ctx, conn, func() (err error) {
		if local, ok := conn.(*net.UnixConn); ok {
			c, err = m.setUpLocal(p, local)
		} else {
			c, lanes, err = m.setUpTCP(p, conn, dialled)
		}
		return err
	})
	sockets := append([]net.Conn{conn}, lanes...)
	if err == nil && c.Link == nil {
		sockets, err = c.adopt(sockets)
	}
	for _, unused := range sockets {
		if unused != nil {
			unused.Close()
		}
	}
	if err != nil {
		c.Close()
		m.fail(p, fmt.Errorf("connecting: %w", err))
	} else {
		m.publish(p, c)
	}
	return true
}

// adopt makes links of sockets, and returns those that it did not get to.
func (c *Connection) adopt(sockets []net.Conn) ([]net.Conn, error) {
	for i, socket := range sockets {
		link, err := transport.NewSocket(socket)
		switch {
		case err != nil:
			return sockets[i:], err
		case i == 0:
			c.Link = link
		default:
			c.Lanes = append(c.Lanes, link)
		}
	}
	return nil, nil
}

// setUpLocal returns a Connection with no Link if conn itself is to be used.
func (m *Mesh) setUpLocal(p *peer, conn *net.UnixConn) (Connection, error) {
	if m.config.Transport == Unix {
		return Connection{Transport: Unix, Why: "the transport is set to unix"}, m.acknowledge(p, conn)
	}
	link, denied, err := m.handOver(p, conn, m.leads(p))
	switch {
	case err != nil:
		return Connection{}, err
	case denied == nil:
		return Connection{Link: link, Transport: Shm, Why: "the ranks share a host"}, nil
	case m.config.Transport == Shm:
		return Connection{}, fmt.Errorf("%w: transport shm is required (auto would use a socket), but %w", errs.ErrConfig, denied)
	}
	m.config.Log.Info("using a Unix socket instead of shared memory", "peer", p.rank, "why", denied)
	return Connection{Transport: Unix, Why: denied.Error()}, nil
}

func (m *Mesh) acknowledge(p *peer, conn net.Conn) error {
	if m.leads(p) {
		return expectOK(conn)
	}
	return tell(conn, nil)
}

// setUpTCP gathers the extra lanes, which come from the rank that dialled conn.
// The caller owns them even on failure, when some may be nil.
func (m *Mesh) setUpTCP(p *peer, conn net.Conn, dialled bool) (Connection, []net.Conn, error) {
	c := Connection{Transport: TCP, Why: "the peer's Unix socket is out of reach"}
	if m.config.Transport == TCP {
		c.Why = "the transport is set to tcp"
	}
	if _, bare := conn.(*net.TCPConn); !bare {
		c.Transport = TLS
	}
	lanes := make([]net.Conn, m.config.Lanes-1)
	err := m.acknowledge(p, conn)
	if err != nil || len(lanes) == 0 {
		return c, nil, err
	}
	if !dialled {
		// Waiting on conn first shows if the dialler dies between two lanes.
		if err = expectOK(conn); err == nil {
			err = p.collectLanes(lanes)
		}
		return c, lanes, err
	}
	for i := range lanes {
		if lanes[i], err = m.dial(p.ctx, p, request{purpose: forLane, lane: i}); err != nil {
			return c, lanes, err
		}
	}
	return c, lanes, tell(conn, nil)
}

func (p *peer) offerLane(l lane) {
	select {
	case p.lanes <- l:
	case <-p.linked:
		l.conn.Close()
	case <-p.ctx.Done():
		l.conn.Close()
	}
}

func (p *peer) collectLanes(lanes []net.Conn) error {
	for range lanes {
		select {
		case l := <-p.lanes:
			if l.index >= len(lanes) || lanes[l.index] != nil {
				l.conn.Close()
				return fmt.Errorf("%w: unexpected lane %d", errs.ErrCorrupt, l.index)
			}
			lanes[l.index] = l.conn
		case <-p.ctx.Done():
			return context.Cause(p.ctx)
		}
	}
	return nil
}
