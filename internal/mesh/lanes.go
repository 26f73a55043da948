package mesh

import (
	"context"
	"fmt"
	"net"

	"github.com/activemsg/activemsg/internal/errs"
)

// A lane is an extra TCP connection of a pair. Lanes are numbered from 1.
type lane struct {
	number int
	conn   net.Conn
}

// dialLanes fills lanes, and then says on the pair's first connection that all
// have been admitted.
func (m *Mesh) dialLanes(d *dialState, first net.Conn, lanes []net.Conn) error {
	for i := range lanes {
		conn, _, err := m.dial(d.ctx, d, request{purpose: forLane, lane: i + 1})
		if err != nil {
			return err
		}
		lanes[i] = conn
	}
	return sendNote(first, nil)
}

// offerLane hands an accepted lane to collectLanes, or closes it once no set-up
// can want it.
func (d *dialState) offerLane(l lane) {
	select {
	case d.lanes <- l:
	case <-d.linked:
		l.conn.Close()
	case <-d.ctx.Done():
		l.conn.Close()
	}
}

// collectLanes is the listener's half of dialLanes. It waits on the first
// connection before it takes any lane, to notice a dialler that dies halfway.
func (d *dialState) collectLanes(first net.Conn, lanes []net.Conn) error {
	if err := expectOK(first); err != nil {
		return err
	}
	for range lanes {
		select {
		case l := <-d.lanes:
			if l.number < 1 || l.number > len(lanes) || lanes[l.number-1] != nil {
				l.conn.Close()
				return fmt.Errorf("%w: unexpected lane %d", errs.ErrCorrupt, l.number)
			}
			lanes[l.number-1] = l.conn
		case <-d.ctx.Done():
			return context.Cause(d.ctx)
		}
	}
	return nil
}
