package mesh

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/resume"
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
		r := request{purpose: forLink, position: resume.Position{Attempt: 1}}
		for d.stopped() == nil && !isClosed(d.linked) {
			pause := m.connectOnce(d, &r)
			if pause == settled {
				return
			}
			select {
			case <-time.After(pause):
			case <-d.linked:
			case <-d.ctx.Done():
			}
		}
	})
}

const settled = -1

// connectOnce returns the pause before it is to be called again, or else settled.
func (m *Mesh) connectOnce(d *dialState, r *request) time.Duration {
	in, err := m.dial(d.ctx, d, *r)
	_, refusal := errors.AsType[*Refusal](err)
	switch {
	case err == nil && !in.overTCP():
		if !m.establish(d, in.Conn.(*net.UnixConn), in.agreed) {
			return 0
		}
	case err == nil:
		_ = m.takeTCP(d, in) // it fails only if there is a link, or no need of one
	case errors.Is(err, errSurplus):
		// The other rank is dialling too. If it cannot get through, a second attempt will.
		r.position.Attempt++
		return min(2*m.connectTime(), time.Second)
	case refusal:
		m.callBack(d.entry, func() { m.config.OnRefusal(d.entry.Rank, err) })
		return maxBackoff
	default:
		m.fail(d, err)
	}
	return settled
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

// establish makes a Unix socket the pair's first link, or sets rings up over it. It
// returns false if conn broke before it could settle anything.
func (m *Mesh) establish(d *dialState, conn *net.UnixConn, agreed Settings) bool {
	err := m.arbitrateAndLock(d, conn, func() bool { return d.transport == "" })
	if err != nil {
		conn.Close()
		return errors.Is(err, errSurplus)
	}
	defer d.setUpMu.Unlock()
	d.dialled.Store(true)

	var c Connection
	err = during(d.ctx, conn, func() (err error) {
		c, err = m.setUpLocal(d, conn, agreed)
		return err
	})
	if err == nil && c.Link == nil {
		c.Link = transport.NewSocket(conn)
	} else {
		conn.Close()
	}
	if err != nil {
		c.Close()
		m.failLocked(d, fmt.Errorf("connecting: %w", err))
	} else {
		m.publishLocked(d, c, agreed)
	}
	return true
}

// setUpLocal returns a Connection with no Link if conn itself is to be used.
func (m *Mesh) setUpLocal(d *dialState, conn *net.UnixConn, agreed Settings) (Connection, error) {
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
