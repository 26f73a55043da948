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
	"github.com/activemsg/activemsg/internal/reach"
)

const maxBackoff = 100 * time.Millisecond

// dial returns a connection that the other rank has admitted. It tries until ctx ends
// or the failure is sure to last: a full backlog, a lack of descriptors, a missing
// route, a paused process and a directory that lags behind may all be temporary.
func (m *Mesh) dial(ctx context.Context, d *dialState, r request) (introduction, error) {
	if err := m.awaitStart(ctx); err != nil {
		return introduction{}, err
	}
	for backoff := time.Millisecond; ; backoff = min(2*backoff, maxBackoff) {
		in, err := m.dialOnce(ctx, d, r)
		// Traffic waits for a link however long that takes, but other callers can be told.
		if err == nil || final(err) || short(err) && r.purpose != forLink && r.purpose != forCheck {
			return in, err
		}
		select {
		case <-time.After(backoff):
		case <-ctx.Done():
			return introduction{}, context.Cause(ctx)
		}
		if r.purpose == forLink && isClosed(d.linked) {
			return introduction{}, errSurplus
		}
	}
}

// dialOnce makes one attempt, and keeps its error as the obstacle.
func (m *Mesh) dialOnce(ctx context.Context, d *dialState, r request) (in introduction, err error) {
	defer func() {
		err = errs.NameShortage(err)
		if ctx.Err() == nil && !errors.Is(err, errSurplus) && !saysLess(err, d.obstacle.Load()) {
			d.obstacle.Store(err)
		}
		if short(err) && !m.warnedShort.Swap(true) {
			m.config.Log.Warn("gex: this rank cannot open a connection, so traffic to some ranks waits", "error", err)
		}
	}()
	a, err := addressOf(d.entry)
	if err != nil {
		return in, err
	}
	return m.dialAddress(ctx, d, a, r)
}

// final reports whether dialling again would only repeat err.
func final(err error) bool {
	_, refusal := errors.AsType[*Refusal](err)
	return refusal || auth.Final(err) || errors.Is(err, errRemote) || errors.Is(err, errs.ErrCorrupt) || errors.Is(err, errSurplus) ||
		errors.Is(err, ErrGone) || errors.Is(err, errs.ErrExpelled) || errors.Is(err, ErrNotLocal)
}

// short reports whether err is this process's own lack of descriptors or memory, or its user's
// limit on descriptors in flight.
func short(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.EMFILE || errno == syscall.ENFILE || errno == syscall.ENOMEM || errno == syscall.ENOBUFS || errno == syscall.ETOOMANYREFS
}

// dialAddress dials a, which is d's. It prefers the Unix socket, unless the request or the
// Transport setting calls for TCP. A rank with no Unix socket of its own links by TCP, so
// that both ends of a pair choose alike.
func (m *Mesh) dialAddress(ctx context.Context, d *dialState, a address, r request) (in introduction, err error) {
	mine := m.helloTo(processOf(d.entry), r)
	tryUnix := !r.tcp && (r.purpose != forLink || m.config.Settings.Transport != TCP && m.self.socket != socketName{})
	tryTCP := r.purpose == forLink || r.purpose == forLane || r.purpose == forCheck
	if tryUnix {
		conn, err := m.reachLocal(ctx, a)
		if err == nil {
			d.unanswered.Store(true)
			in, who, err := m.introduce(ctx, conn, mine)
			d.unanswered.Store(err != nil && ctx.Err() != nil)
			if who == reach.Other {
				err = fmt.Errorf("%w: %w", ErrGone, err)
			}
			return in, err
		}
		if !errors.Is(err, ErrNotLocal) {
			d.unanswered.Store(false)
			return in, err
		}
	}
	if !tryTCP {
		return in, ErrNotLocal
	}
	return m.dialTCP(ctx, d, a, mine)
}

// reachLocal is reachUnix, or else uses the pipe.
func (m *Mesh) reachLocal(ctx context.Context, a address) (net.Conn, error) {
	if m.config.Pipe == nil {
		return reachUnix(ctx, a)
	}
	conn, err := m.config.Pipe.Dial()
	if err != nil && !short(err) {
		return nil, ErrGone
	}
	return conn, err
}

// reachUnix returns ErrNotLocal if nothing here listens on a's Unix socket.
func reachUnix(ctx context.Context, a address) (net.Conn, error) {
	if a.socket == (socketName{}) {
		return nil, ErrNotLocal
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", a.socket.path())
	if err == nil || ctx.Err() != nil || temporary(err) {
		return conn, err
	}
	return nil, ErrNotLocal
}

func (m *Mesh) sharesNetwork(a address) bool {
	return a.kernel == m.self.kernel && a.namespace == m.self.namespace
}

// temporary says whether a failed dial proves nothing about the listener. A dial
// reads the clock, so it can time out before its context has ended.
func temporary(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) || short(err) || errno.Temporary() || errno == syscall.ECONNRESET
}

// introduce authenticates raw and waits to be admitted. It closes raw on failure.
func (m *Mesh) introduce(ctx context.Context, raw net.Conn, mine hello) (introduction, reach.Identity, error) {
	conn, answer, err := m.config.Credentials.Client(ctx, raw, mine.encode())
	if err != nil {
		return introduction{}, reach.Unknown, err
	}
	in := introduction{Conn: conn, mine: mine, dialled: true}
	who := reach.Unknown
	in.theirs, err = parseHello(answer)
	if err == nil {
		who, err = checkAnswer(mine, in.theirs)
	}
	if err == nil {
		in.agreed, err = agree(mine, in.theirs)
	}
	if err == nil {
		err = during(ctx, conn, func() error { return expectOK(conn) })
	}
	if err != nil {
		raw.Close()
		return introduction{}, who, err
	}
	return in, who, nil
}

// checkAnswer says whether the listener's hello comes from the process that was dialled.
func checkAnswer(mine, theirs hello) (reach.Identity, error) {
	switch {
	case theirs.job != mine.job || theirs.from.rank != mine.to.rank:
		return reach.Other, errors.New("another rank now listens at its address")
	case theirs.from.incarnation > mine.to.incarnation:
		return reach.Other, errors.New("a later incarnation now listens at its address")
	case theirs.from != mine.to:
		// An earlier incarnation proves nothing about the one that was dialled.
		return reach.Unknown, fmt.Errorf("%v still listens at the address of %v", theirs.from, mine.to)
	case theirs.to != mine.from || theirs.purpose != mine.purpose || theirs.lane != mine.lane:
		return reach.Sought, fmt.Errorf("%w: the listener's hello answers another request", errs.ErrCorrupt)
	}
	return reach.Sought, nil
}
