package mesh

import (
	"context"
	"net"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/host"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
)

// A client has one link, which is not resumed. After the handshake:
//
//	from the member  a note: whether it has room; and the name of its Unix socket
//	from the client  a note, once it has chosen this member and this connection
//	                 on a Unix socket, the hand-over of rings, unless either end rules those out

// Clients is who takes a member's clients.
type Clients interface {
	// AttachClient calls link if there is room, and owns what that returns.
	AttachClient(link func() (Connection, error)) error
}

// clientTime bounds a client's set-up.
const clientTime = 10 * time.Second

// admitClient is the listener's half of Visit and Link.
func (m *Mesh) admitClient(conn net.Conn, theirs hello) {
	err := errTooEarly
	if isClosed(m.started) {
		err = mayKeepClient()
	}
	if err != nil {
		m.refuse(conn, err)
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, clientTime)
	defer cancel()
	// A client takes its place before it has chosen, so that those who never do are bounded too.
	err = m.config.Clients.AttachClient(func() (c Connection, err error) {
		err = during(ctx, conn, func() error {
			if err := sendNote(conn, nil); err != nil {
				return err
			}
			if _, err := conn.Write(m.self.socket[:]); err != nil {
				return err
			}
			if err := expectOK(conn); err != nil {
				return err
			}
			c, err = linkClient(&m.config, conn, theirs.settings, true)
			return err
		})
		if err != nil {
			c.Close()
		}
		return c, err
	})
	if err != nil {
		m.refuse(conn, err)
	}
}

// linkClient is the last step at both ends. The member is the creator of the rings.
func linkClient(config *Config, conn net.Conn, theirs Settings, creator bool) (Connection, error) {
	mine := config.Settings
	c := Connection{Transport: transportOf(conn), Why: "it is the link of a client"}
	if local, is := conn.(*net.UnixConn); is && linux && AllowsRings(mine.Transport) && AllowsRings(theirs.Transport) {
		h := handOver{config: config, conn: local, ringSize: wire.ClientRingSize}
		link, _, err := h.run(creator)
		if err != nil {
			return Connection{}, err
		}
		if link != nil {
			conn.Close()
			c.Link, c.Transport = link, Shm
		}
	}
	if c.Link == nil {
		c.Link = transport.NewSocket(conn)
	}
	c.Checksum = mine.wantsChecksum(c.Transport) || theirs.wantsChecksum(c.Transport)
	return c, nil
}

// mayKeepClient leaves half of the process's descriptors to the program and to the job's own links.
func mayKeepClient() error {
	if err := host.MayKeepNext(); err != nil {
		return errs.Reworded(errs.ErrBusy, "it is short of descriptors: "+err.Error())
	}
	return nil
}
