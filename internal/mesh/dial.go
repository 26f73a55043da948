package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/errs"
)

const maxBackoff = 100 * time.Millisecond

// dial returns a connection that the peer has admitted. It tries until ctx
// ends or the failure is sure to last: a full backlog, a lack of descriptors,
// a missing route and a paused peer may all pass.
func (m *Mesh) dial(ctx context.Context, p *peer, r request) (net.Conn, error) {
	if err := m.awaitStart(ctx); err != nil {
		return nil, err
	}
	r.to = p.rank
	for backoff := time.Millisecond; ; backoff = min(2*backoff, maxBackoff) {
		conn, err := m.reach(ctx, m.addresses[p.rank], r.purpose)
		if err == nil {
			if conn, err = m.introduce(ctx, conn, r); err == nil {
				p.obstacle.Store(nil)
				return conn, nil
			}
		}
		if final(err) {
			return nil, err
		}
		if ctx.Err() == nil {
			p.obstacle.Store(err)
		}
		select {
		case <-time.After(backoff):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func final(err error) bool {
	var failure peerFailure
	return auth.Final(err) || errors.As(err, &failure) || errors.Is(err, errs.ErrCorrupt) ||
		errors.Is(err, ErrGone) || errors.Is(err, ErrRefused) || errors.Is(err, ErrNotLocal)
}

// reach opens a socket to a: its Unix socket if that is in reach and allowed.
func (m *Mesh) reach(ctx context.Context, a address, why purpose) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	tryUnix := why != forLane && (why != forLink || m.config.Transport != TCP)
	tryTCP := why == forLink || why == forLane || why == forCheck
	if tryUnix && a.socket != (socketName{}) {
		conn, err := dialer.DialContext(ctx, "unix", a.socket.path())
		if err == nil || ctx.Err() != nil || passing(err) {
			return conn, err
		}
	}
	if !tryTCP {
		return nil, ErrNotLocal
	}
	if !a.tcp.IsValid() {
		return nil, fmt.Errorf("%w, and it has no TCP listener (transport %s)", ErrNotLocal, m.config.Transport)
	}
	if a.tcp.Addr().IsLoopback() && a.kernel != m.self.kernel {
		return nil, fmt.Errorf("%w: it is on another host but listens on %v; name a network that all hosts share", errs.ErrConfig, a.tcp)
	}
	conn, err := dialer.DialContext(ctx, "tcp", a.tcp.String())
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, fmt.Errorf("%w: %w", ErrGone, err)
	}
	if err != nil && a.tcp.Addr().IsLoopback() && errors.Is(err, syscall.ENETUNREACH) {
		return nil, fmt.Errorf("%w: %w", ErrNotLocal, err)
	}
	return conn, err
}

// passing says whether a failed dial proves nothing about the listener. A dial
// reads the clock, so it can time out before its context has ended.
func passing(err error) bool {
	var errno syscall.Errno
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) ||
		errors.As(err, &errno) && (errno.Temporary() || errno == syscall.ENOMEM || errno == syscall.ENOBUFS || errno == syscall.ECONNRESET)
}

// introduce authenticates raw and waits to be admitted. It closes raw on failure.
func (m *Mesh) introduce(ctx context.Context, raw net.Conn, r request) (net.Conn, error) {
	conn, theirs, err := m.config.Credentials.Client(ctx, raw, m.hello(r))
	if err != nil {
		return nil, err
	}
	h, err := parseHello(theirs)
	if err == nil && (h.job != m.config.Job || h.from != r.to) {
		err = fmt.Errorf("%w: another rank now listens at its address", ErrGone)
	}
	if err == nil {
		err = m.compareSettings(h)
	}
	if err == nil {
		err = during(ctx, conn, func() error { return expectOK(conn) })
	}
	if err != nil {
		raw.Close()
		return nil, err
	}
	return conn, nil
}
