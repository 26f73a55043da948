package mesh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
)

// A Host is a member that has room for this client.
type Host struct {
	net.Conn
	// Heartbeat is the member's heartbeat time.
	Heartbeat time.Duration

	credentials auth.Credentials
	mine        Settings
	theirs      Settings
	socket      socketName
}

// Visit authenticates raw as a client's connection to a member, or else closes it.
func Visit(ctx context.Context, credentials auth.Credentials, settings Settings, raw net.Conn) (*Host, error) {
	conn, theirs, err := approach(ctx, credentials, settings, raw)
	if err != nil {
		return nil, err
	}
	h := &Host{Conn: conn, Heartbeat: theirs.settings.Heartbeat, credentials: credentials, mine: settings, theirs: theirs.settings}
	err = during(ctx, conn, func() error {
		_, err := io.ReadFull(conn, h.socket[:])
		return err
	})
	if err != nil {
		raw.Close()
		return nil, err
	}
	return h, nil
}

// Link makes the client's link, over the member's Unix socket if that is in reach. It owns h.
func (h *Host) Link(ctx context.Context) (c Connection, err error) {
	ctx, cancel := context.WithTimeout(ctx, clientTime)
	defer cancel()
	if _, local := h.Conn.(*net.UnixConn); !local && h.mine.Transport != TCP && h.theirs.Transport != TCP {
		if raw, err := reachUnix(ctx, address{socket: h.socket}); err == nil {
			h.hangUp(ctx)
			h, err = Visit(ctx, h.credentials, h.mine, raw)
			if err != nil {
				return c, err
			}
		}
	}
	err = during(ctx, h.Conn, func() error {
		if err := sendNote(h, nil); err != nil {
			return err
		}
		c, err = linkClient(&Config{Rank: directory.AnyRank, Settings: h.mine}, h.Conn, h.theirs, false)
		return err
	})
	if err == nil && h.mine.Transport == Shm && c.Transport != Shm {
		err = fmt.Errorf("%w: transport shm is required (auto would use a socket), but the member offers only %s", errs.ErrConfig, c.Transport)
	}
	if err != nil {
		c.Close()
		h.Close()
	}
	return c, err
}

// hangUp returns once the member has given this connection's place back.
func (h *Host) hangUp(ctx context.Context) {
	defer h.Close()
	_ = during(ctx, h.Conn, func() error { // If it fails, the member may only seem full for a moment.
		return errors.Join(sendNote(h, errSurplus), expectOK(h))
	})
}
