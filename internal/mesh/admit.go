package mesh

import (
	"errors"
	"fmt"
	"net"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/errs"
)

// answer returns the listener's hello. It is sent even to a dialler that admit
// will refuse, which learns from it who listens here.
func (m *Mesh) answer(theirs []byte) []byte {
	// A malformed hello is answered as an empty one, and admit reports it.
	h, _ := parseHello(theirs)
	r := request{purpose: h.purpose, lane: h.lane}
	if m.applying() && !m.awaitAdmission(h) {
		return m.helloOfApplicant(h, r).encode()
	}
	if entry := m.config.Directory.Get(h.from.rank); entry != nil && processOf(entry) == h.from && isClosed(m.started) && h.purpose <= forLane {
		m.callBack(entry, func() { r.position = m.config.Streams.Position(h.from.rank, h.lane) })
	}
	return m.helloTo(h.from, r).encode()
}

// admit is the listener's half of introduce. It tells the dialler whether its
// request is granted, and if so carries the request out.
func (m *Mesh) admit(session auth.Session) {
	conn := session.Conn
	theirs, err := parseHello(session.Hello)
	if err != nil {
		m.misdirected.Inc()
		m.refuse(conn, err)
		return
	}
	if session.Client {
		m.admitClient(conn, theirs)
		return
	}
	if theirs.purpose == forJoin {
		m.admitApplicant(conn, theirs)
		return
	}
	d, err := m.identify(theirs)
	if err != nil {
		m.refuse(conn, err)
		return
	}
	in := introduction{Conn: conn, theirs: theirs}
	in.mine, _ = parseHello(session.Said) // answer made it
	if theirs.position.Received != 0 && (!in.overTCP() || theirs.purpose > forLane) {
		m.refuse(conn, cannotResume(m.config.Rank, theirs.position.Received))
		return
	}
	in.agreed, err = agree(in.mine, theirs)
	if err != nil {
		m.refuse(conn, err)
		m.fail(d, err)
		return
	}
	serve, err := m.route(d, in)
	if err != nil {
		m.refuse(conn, err)
		return
	}
	if m.ctx.Err() != nil || sendNote(conn, nil) != nil {
		conn.Close()
		return
	}
	serve()
}

// refuse tells the dialler why it is not admitted, and closes conn. A mesh that
// is closing only hangs up, so that the dialler tries again and finds it gone.
func (m *Mesh) refuse(conn net.Conn, why error) {
	if m.ctx.Err() == nil {
		_ = sendNote(conn, why) // The connection ends whether or not this arrives.
	}
	conn.Close()
}

// identify returns the state of the rank that sent h, or why h is refused. Such
// a refusal concerns one connection only, and leaves every pair as it was.
func (m *Mesh) identify(h hello) (*dialState, error) {
	// The purpose comes first, since a later one may name no job and no ranks.
	if !h.purpose.known() {
		return nil, fmt.Errorf("rank %d does not know purpose %d of a connection; upgrade its gex", m.config.Rank, h.purpose)
	}
	if m.applying() {
		return nil, fmt.Errorf("%w: this process has not been admitted", errTooEarly)
	}
	if h.job != m.config.Job || h.to != m.process || h.from.rank < 0 || h.from.rank == m.config.Rank {
		m.misdirected.Inc()
		return nil, fmt.Errorf("%v of job %x takes no hello from %v to %v of job %x", m.process, m.config.Job, h.from, h.to, h.job)
	}
	if err := m.awaitStart(m.ctx); err != nil {
		return nil, err
	}
	entry := m.config.Directory.Get(h.from.rank)
	switch {
	case h.from.incarnation <= m.config.AppliedAt && (entry == nil || entry.Incarnation == 0):
		return nil, errs.ErrExpelled // It had gone before this process came.
	case entry == nil || entry.Incarnation < h.from.incarnation:
		return nil, fmt.Errorf("%w: rank %d has not heard of %v", errTooEarly, m.config.Rank, h.from)
	case entry.Incarnation > h.from.incarnation:
		m.misdirected.Inc()
		return nil, errs.ErrExpelled
	case entry.Down() != nil:
		return nil, errs.ErrExpelled
	}
	return m.stateOfEntry(entry), nil
}

// route returns the function that takes a connection over, or why there is none.
func (m *Mesh) route(d *dialState, in introduction) (func(), error) {
	r, agreed := in.theirs.request, in.agreed
	local, isLocal := in.Conn.(*net.UnixConn)
	switch {
	case r.purpose == forLink && isLocal:
		return func() { _ = m.establish(d, local, agreed) }, nil
	case r.purpose <= forLane && !isLocal:
		return func() {
			m.offer(d, in)
			if r.lane == 0 {
				m.spawn(func() { m.dialBack(d) })
			}
		}, m.openTCP(d, in)
	case r.purpose == forCheck:
		return func() { in.Close() }, nil
	case !isLocal:
		return nil, errors.New("this request needs a Unix socket")
	case r.purpose == forUpgrade:
		return func() { _ = m.upgrade(d, local, agreed) }, nil
	case r.purpose == forProbe:
		return func() { _ = m.probe(d.ctx, d, local, agreed, false) }, nil
	}
	return m.service(d, r.service, local)
}
