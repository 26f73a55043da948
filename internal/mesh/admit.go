package mesh

import (
	"errors"
	"net"
)

// admit is the listener's half of introduce. It then does what was asked for.
func (m *Mesh) admit(conn net.Conn, theirs []byte) {
	h, err := parseHello(theirs)
	if err != nil || h.job != m.config.Job || h.to != m.config.Rank || m.checkPeer(h.from) != nil {
		m.misdirected.Inc()
		conn.Close()
		return
	}
	if m.awaitStart(m.ctx) != nil {
		conn.Close()
		return
	}
	p := m.peer(h.from)
	if err := m.compareSettings(h); err != nil {
		conn.Close()
		m.failInTurn(p, err)
		return
	}
	serve, objection := m.route(p, h.request, conn)
	// A closing mesh just hangs up: it has declared nobody dead.
	if m.ctx.Err() != nil || tell(conn, objection) != nil || objection != nil {
		conn.Close()
		return
	}
	serve()
}

// route returns the function that takes conn over, or why there is none.
func (m *Mesh) route(p *peer, r request, conn net.Conn) (func(), error) {
	local, isLocal := conn.(*net.UnixConn)
	switch {
	case p.ctx.Err() != nil:
		return nil, ErrRefused
	case r.purpose == forLink:
		return func() { _ = m.establish(p, conn, false) }, nil
	case r.purpose == forLane:
		return func() { p.offerLane(lane{r.lane, conn}) }, nil
	case r.purpose == forCheck:
		return func() { conn.Close() }, nil
	case !isLocal:
		return nil, errors.New("this request needs a Unix socket")
	case r.purpose == forUpgrade:
		return func() { _ = m.upgrade(p, local) }, nil
	case r.purpose == forProbe:
		return func() { _ = m.probe(p.ctx, p, local, false) }, nil
	}
	return m.service(p, r.service, local)
}
