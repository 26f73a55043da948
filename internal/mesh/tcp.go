package mesh

import (
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/resume"
	"github.com/activemsg/activemsg/internal/transport"
)

// Streams owns a rank's TCP links. Every TCP connection of a link, the first one too,
// carries one of them on from an offset. Lane 0 is the main link.
type Streams interface {
	// Position returns what this rank says in a handshake, which is zero before OnLink.
	Position(rank, lane int) resume.Position
	// CheckOffset says why the link cannot go on from an offset, if it cannot.
	CheckOffset(rank, lane int, offset uint64) error
	// Offer owns the connection. It does not wait.
	Offer(rank, lane int, c resume.Connection)
}

// An introduction is a connection whose two ends have said their hellos.
type introduction struct {
	net.Conn
	mine, theirs hello
	agreed       Settings
	dialled      bool
}

func (in introduction) overTCP() bool {
	_, local := in.Conn.(*net.UnixConn)
	return !local
}

func transportOf(conn net.Conn) string {
	switch conn.(type) {
	case *net.UnixConn:
		return Unix
	case *tls.Conn:
		return TLS
	}
	return TCP
}

// beat returns a tenth of the heartbeat time.
func (m *Mesh) beat() time.Duration { return m.heartbeat.Load() / 10 }

// connectTime and handshakeTime end the two steps of an attempt. TCP waits ever longer
// to send again, so after an outage only a new attempt is sure to be prompt.
func (m *Mesh) connectTime() time.Duration   { return max(m.beat(), 250*time.Millisecond) }
func (m *Mesh) handshakeTime() time.Duration { return max(3*m.beat(), time.Second) }

// Redial makes one attempt at a new connection for a TCP link, on a goroutine of its
// own. It offers the result to Streams, and then calls done, unless the mesh has closed.
func (m *Mesh) Redial(rank, lane int, at resume.Position, done func(error)) {
	d := m.stateOfEntry(m.config.Directory.Get(rank))
	r := request{purpose: forLink, lane: lane, position: at, tcp: true}
	if lane > 0 {
		r.purpose = forLane
	}
	m.spawn(func() {
		in, err := m.dialOnce(d.ctx, d, r)
		if err == nil {
			err = m.takeTCP(d, in)
		}
		done(err)
	})
}

// takeTCP is the dialler's last step.
func (m *Mesh) takeTCP(d *dialState, in introduction) error {
	if err := m.openTCP(d, in); err != nil {
		in.Close()
		return err
	}
	m.offer(d, in)
	return nil
}

// openTCP gives the pair its TCP links if it has none yet, and says why in cannot carry one.
func (m *Mesh) openTCP(d *dialState, in introduction) error {
	d.setUpMu.Lock()
	defer d.setUpMu.Unlock()
	lane, at := in.theirs.lane, in.theirs.position
	if err := d.stopped(); err != nil {
		return err
	}
	if d.transport == "" && (lane != 0 || at.Received != 0) {
		return cannotResume(m.config.Rank, at.Received)
	}
	// If both ranks dial, the lower one's first connection is the one that is kept.
	if !in.dialled && lane == 0 && at.Attempt == 1 && m.isLower(d) && d.dialled.Load() {
		return errSurplus
	}
	if d.transport == "" {
		c := Connection{Streams: in.agreed.Lanes, Dialled: in.dialled, Transport: transportOf(in.Conn), Why: "the peer's Unix socket is out of reach"}
		if in.agreed.Transport == TCP {
			c.Why = "the transport is set to tcp"
		}
		m.publishLocked(d, c, in.agreed)
	}
	err := errs.ErrExpelled
	m.callBack(d.entry, func() { err = m.config.Streams.CheckOffset(d.entry.Rank, lane, at.Received) })
	return err
}

func (m *Mesh) offer(d *dialState, in introduction) {
	c := resume.Connection{Link: transport.NewSocket(in.Conn), Mine: in.mine.position, Theirs: in.theirs.position, Dialled: in.dialled}
	called := m.callBack(d.entry, func() { m.config.Streams.Offer(d.entry.Rank, in.mine.lane, c) })
	if !called {
		c.Link.Close()
	}
}

func cannotResume(rank int, offset uint64) error {
	return fmt.Errorf("rank %d cannot resume a stream at offset %d", rank, offset)
}
