package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/reach"
)

// noKeepAlive leaves it to the heartbeat, not TCP, to decide when silence is too long.
const noKeepAlive = -1

// dialerOf returns the dialler of the TCP addresses in a, which is d's.
func (m *Mesh) dialerOf(d *dialState, a address) *reach.Dialer {
	if dialer := d.dialer.Load(); dialer != nil {
		return dialer
	}
	targets, vantage := a.targets(), reach.Vantage{Proven: m.config.Proven}
	if m.sharesNetwork(a) {
		// NAT may not turn a connection round to the host that it came from.
		targets = append(targets, a.tcp.String())
	} else {
		vantage.Own = m.ownIPs()
	}
	// An exit counts in Shrink only if it is found within a few beats, so the head start is a part of one.
	headStart := min(m.beat()/4, 100*time.Millisecond)
	timing := reach.Timing{Connect: m.connectTime(), Handshake: m.handshakeTime(), HeadStart: headStart, KeepAlive: noKeepAlive}
	d.dialer.CompareAndSwap(nil, reach.NewDialer(d.ctx, targets, vantage, timing))
	return d.dialer.Load()
}

// dialTCP tries each of a's addresses once.
func (m *Mesh) dialTCP(ctx context.Context, d *dialState, a address, mine hello) (in introduction, err error) {
	if !a.tcp.IsValid() {
		return in, fmt.Errorf("%w, and it has no TCP listener (transport %s)", ErrNotLocal, m.config.Settings.Transport)
	}
	onLoopback := a.tcp.Addr().IsLoopback() && len(a.advertised) == 0
	if onLoopback && a.kernel != m.self.kernel {
		return in, fmt.Errorf("%w: it is on another host but listens on %v; name a network that all hosts share in GEX_ADDR, GEX_INTERFACE or GEX_LISTEN",
			errs.ErrConfig, a.tcp)
	}
	dialer := m.dialerOf(d, a)
	var anyMute atomic.Bool
	var unanswered bool
	err = dialer.Dial(ctx, func(ctx context.Context, conn net.Conn) (reach.Identity, error) {
		counts := !m.loopsBack(a, conn)
		if counts {
			d.unanswered.Store(true)
		}
		greeted, who, err := m.introduce(ctx, conn, mine)
		mute := err != nil && ctx.Err() != nil
		if who == reach.Sought {
			in, unanswered = greeted, mute
		} else if mute && counts {
			anyMute.Store(true)
		}
		return who, err
	})
	answers, failed := errors.AsType[reach.Answers](err)
	d.unanswered.Store(unanswered || failed && anyMute.Load())
	switch {
	case !failed:
		return in, err
	case onLoopback && errors.Is(answers[0].Err, syscall.ENETUNREACH):
		return in, fmt.Errorf("%w: %w", ErrNotLocal, answers[0].Err)
	}
	err = conclude(answers, dialer.Reached())
	if _, refusal := errors.AsType[*Refusal](err); refusal && m.sharesNetwork(a) {
		err = askUnix(ctx, a, answers)
	}
	return in, err
}

// loopsBack reports whether conn has only led to this host, at an address that both hosts have.
// A rank's only address is not such a one, since NAT on this host may forward it.
func (m *Mesh) loopsBack(a address, conn net.Conn) bool {
	ip := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	return len(a.advertised) > 1 && !m.sharesNetwork(a) &&
		slices.ContainsFunc(m.ownIPs(), func(own reach.InterfaceIP) bool { return own.IP == ip })
}

// dialBack dials a rank on another host that has dialled this one, so that a later refusal at the
// address that answers shows that it has exited. A rank with several addresses may have dialled
// because the last one has failed, so it is dialled back each time.
func (m *Mesh) dialBack(d *dialState) {
	a, err := addressOf(d.entry)
	if err != nil || m.sharesNetwork(a) {
		return
	}
	if dialer := m.dialerOf(d, a); dialer.Reached() && dialer.Fixed() || d.diallingBack.Swap(true) {
		return
	}
	defer d.diallingBack.Store(false)
	ctx, cancel := context.WithTimeout(d.ctx, m.heartbeat.Load())
	defer cancel()
	_ = m.Check(ctx, d.entry.Rank) // Only what the dialler remembers matters.
}
