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
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
)

const maxBackoff = 100 * time.Millisecond

// dial returns a connection that the other rank has admitted, and what the two
// have agreed. It tries until ctx ends or the failure is sure to last: a full
// backlog, a lack of descriptors, a missing route, a paused process and a
// directory that lags behind may all be temporary.
func (m *Mesh) dial(ctx context.Context, d *dialState, r request) (net.Conn, agreement, error) {
	if err := m.awaitStart(ctx); err != nil {
		return nil, agreement{}, err
	}
	for backoff := time.Millisecond; ; backoff = min(2*backoff, maxBackoff) {
		conn, agreed, err := m.dialOnce(ctx, d.entry, r)
		if err == nil {
			d.obstacle.Store(nil)
			return conn, agreed, nil
		}
		if final(err) {
			return nil, agreement{}, err
		}
		if ctx.Err() == nil {
			d.obstacle.Store(err)
		}
		select {
		case <-time.After(backoff):
		case <-ctx.Done():
			return nil, agreement{}, context.Cause(ctx)
		}
	}
}

func (m *Mesh) dialOnce(ctx context.Context, entry *directory.Entry, r request) (net.Conn, agreement, error) {
	a, err := addressOf(entry)
	if err != nil {
		return nil, agreement{}, err
	}
	raw, err := m.reach(ctx, a, r.purpose)
	if err != nil {
		return nil, agreement{}, err
	}
	return m.introduce(ctx, raw, m.helloTo(processOf(entry), r))
}

// final reports whether dialling again would only repeat err.
func final(err error) bool {
	return auth.Final(err) || errors.Is(err, errRemote) || errors.Is(err, errs.ErrCorrupt) ||
		errors.Is(err, ErrGone) || errors.Is(err, ErrRefused) || errors.Is(err, ErrNotLocal)
}

// reach opens a socket to a. It prefers the Unix socket, unless the purpose or
// the Transport setting calls for TCP.
func (m *Mesh) reach(ctx context.Context, a address, why purpose) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	tryUnix := why != forLane && (why != forLink || m.config.Settings.Transport != TCP)
	tryTCP := why == forLink || why == forLane || why == forCheck
	if tryUnix && a.socket != (socketName{}) {
		conn, err := dialer.DialContext(ctx, "unix", a.socket.path())
		if err == nil || ctx.Err() != nil || temporary(err) {
			return conn, err
		}
	}
	if !tryTCP {
		return nil, ErrNotLocal
	}
	if !a.tcp.IsValid() {
		return nil, fmt.Errorf("%w, and it has no TCP listener (transport %s)", ErrNotLocal, m.config.Settings.Transport)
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

// temporary says whether a failed dial proves nothing about the listener. A dial
// reads the clock, so it can time out before its context has ended.
func temporary(err error) bool {
	var errno syscall.Errno
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) ||
		errors.As(err, &errno) && (errno.Temporary() || errno == syscall.ENOMEM || errno == syscall.ENOBUFS || errno == syscall.ECONNRESET)
}

// introduce authenticates raw and waits to be admitted. It closes raw on failure.
func (m *Mesh) introduce(ctx context.Context, raw net.Conn, mine hello) (net.Conn, agreement, error) {
	conn, answer, err := m.config.Credentials.Client(ctx, raw, mine.encode())
	if err != nil {
		return nil, agreement{}, err
	}
	agreed, err := checkAnswer(mine, answer)
	if err == nil {
		err = during(ctx, conn, func() error { return expectOK(conn) })
	}
	if err != nil {
		raw.Close()
		return nil, agreement{}, err
	}
	return conn, agreed, nil
}

// checkAnswer returns the pair's agreement, if the listener's hello comes from
// the process that was dialled.
func checkAnswer(mine hello, answer []byte) (agreement, error) {
	theirs, err := parseHello(answer)
	switch {
	case err != nil:
		return agreement{}, err
	case theirs.job != mine.job || theirs.from.rank != mine.to.rank:
		return agreement{}, fmt.Errorf("%w: another rank now listens at its address", ErrGone)
	case theirs.from.incarnation > mine.to.incarnation:
		return agreement{}, fmt.Errorf("%w: a later incarnation now listens at its address", ErrGone)
	case theirs.from != mine.to:
		// An earlier incarnation proves nothing about the one that was dialled.
		return agreement{}, fmt.Errorf("%v still listens at the address of %v", theirs.from, mine.to)
	case theirs.to != mine.from || theirs.purpose != mine.purpose || theirs.lane != mine.lane:
		return agreement{}, fmt.Errorf("%w: the listener's hello answers another request", errs.ErrCorrupt)
	case theirs.received != 0:
		return agreement{}, cannotResume(mine.from.rank, theirs.received)
	}
	return agree(mine, theirs)
}
