package mesh

import (
	"errors"
	"fmt"
	"net"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/transport"
)

// Connect starts to connect to another rank of the directory, unless that has
// been done. It ends in one OnLink on both ranks, or in OnFail. A rank that
// exists but does not answer is waited for until it is marked down, or Close.
func (m *Mesh) Connect(rank int) {
	d, err := m.stateOf(rank)
	if err != nil {
		m.config.Log.Error("gex: cannot connect", "error", err)
		return
	}
	already := d.dialled.Swap(true)
	if already {
		return
	}
	m.spawn(func() {
		for d.stopped() == nil {
			conn, agreed, err := m.dial(d.ctx, d, request{purpose: forLink})
			if err != nil {
				m.fail(d, err)
				return
			}
			settled := m.establish(d, conn, agreed, true)
			if settled {
				return
			}
		}
	})
}

// arbitrateAndLock decides whether conn goes ahead, which the lower rank allows
// if needed says so. It returns holding d.setUpMu if, and only if, it returns nil.
//
// The lower rank must then hear from the higher one before it unlocks. That way
// errSurplus means the same on both: the connection that came first holds the
// mutex, or has finished.
func (m *Mesh) arbitrateAndLock(d *dialState, conn net.Conn, needed func() bool) error {
	if !m.isLower(d) {
		if err := during(d.ctx, conn, func() error { return expectOK(conn) }); err != nil {
			return err
		}
		d.setUpMu.Lock()
		if !needed() {
			d.setUpMu.Unlock()
			return errSurplus
		}
		return nil
	}
	d.setUpMu.Lock()
	err := d.stopped()
	if err == nil && !needed() {
		_ = sendNote(conn, errSurplus)
		err = errSurplus
	} else if err == nil {
		err = sendNote(conn, nil)
	}
	if err != nil {
		d.setUpMu.Unlock()
	}
	return err
}

// isLower reports whether this rank is the lower of the pair.
func (m *Mesh) isLower(d *dialState) bool { return m.config.Rank < d.entry.Rank }

// establish makes conn the pair's first link, or closes it. It returns false
// if conn broke before it could settle anything.
func (m *Mesh) establish(d *dialState, conn net.Conn, agreed agreement, dialled bool) bool {
	err := m.arbitrateAndLock(d, conn, func() bool { return d.transport == "" })
	if err != nil {
		conn.Close()
		return errors.Is(err, errSurplus)
	}
	defer d.setUpMu.Unlock()
	d.dialled.Store(true)

	var c Connection
	var lanes []net.Conn
	err = during(d.ctx, conn, func() (err error) {
		if local, ok := conn.(*net.UnixConn); ok {
			c, err = m.setUpLocal(d, local, agreed)
		} else {
			c, lanes, err = m.setUpTCP(d, conn, agreed, dialled)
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
		m.failLocked(d, fmt.Errorf("connecting: %w", err))
	} else {
		m.publishLocked(d, c, agreed)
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
func (m *Mesh) setUpLocal(d *dialState, conn *net.UnixConn, agreed agreement) (Connection, error) {
	if agreed.Transport == Unix {
		return Connection{Transport: Unix, Why: "the transport is set to unix"}, m.acknowledge(d, conn)
	}
	link, denied, err := m.handOver(d, conn, agreed.RingSize, m.isLower(d))
	switch {
	case err != nil:
		return Connection{}, err
	case denied == nil:
		return Connection{Link: link, Transport: Shm, Why: "the ranks share a host"}, nil
	case agreed.Transport == Shm:
		return Connection{}, fmt.Errorf("%w: transport shm is required (auto would use a socket), but %w", errs.ErrConfig, denied)
	}
	m.config.Log.Info("using a Unix socket instead of shared memory", "peer", d.entry.Rank, "why", denied)
	return Connection{Transport: Unix, Why: denied.Error()}, nil
}

// acknowledge lets the lower rank hear from the higher, as arbitrateAndLock
// requires, in a set-up that has no hand-over.
func (m *Mesh) acknowledge(d *dialState, conn net.Conn) error {
	if m.isLower(d) {
		return expectOK(conn)
	}
	return sendNote(conn, nil)
}

// setUpTCP gathers the lanes, which come from the rank that dialled conn.
// The caller owns them even on failure, when some may be nil.
func (m *Mesh) setUpTCP(d *dialState, conn net.Conn, agreed agreement, dialled bool) (Connection, []net.Conn, error) {
	c := Connection{Transport: TCP, Why: "the peer's Unix socket is out of reach"}
	if agreed.Transport == TCP {
		c.Why = "the transport is set to tcp"
	}
	if _, bare := conn.(*net.TCPConn); !bare {
		c.Transport = TLS
	}
	lanes := make([]net.Conn, agreed.Lanes-1)
	err := m.acknowledge(d, conn)
	if err != nil || len(lanes) == 0 {
		return c, nil, err
	}
	if dialled {
		return c, lanes, m.dialLanes(d, conn, lanes)
	}
	return c, lanes, d.collectLanes(conn, lanes)
}
