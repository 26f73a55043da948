package member

import (
	"fmt"

	"github.com/activemsg/activemsg/internal/errs"
)

// A member that an agreement leaves out may be alive, and may still be hearing some of the
// survivors. If those ended soon after, it would count their exits and go on as well: see exit.go.
// So before the leader lets a team go on, it asks the survivors to drop such members. Each says
// again that it is ready, once the news has made it give them up and its hold is over.
//
// The leader asks only when all are ready, so each answer belongs to its latest request.
// An agreement that leaves out only ranks that have ended needs no request.

// mayLive says whether a rank is down though its process is not known to have ended.
func (m *Machine) mayLive(rank int) bool {
	fate := m.fates[rank]
	return fate == Broken || fate == Rejected || fate == Accuser
}

// allHaveDropped is called on a leader for which all are ready. It says whether they have dropped
// every member that is down and may be alive. If they have yet to be asked, it asks them.
func (m *Machine) allHaveDropped(a *agreement) bool {
	if wanted := bitmapOf(a.members, m.mayLive); !covers(a.asked, wanted) {
		a.asked = wanted
		clear(a.ready)
		record := append(a.id.encode(dropRecord), wanted...)
		for _, rank := range m.missing(a) {
			m.network.Send(rank, record)
		}
	}
	return len(m.missing(a)) == 0 && !m.holding()
}

// receiveDrop notes a leader's request, or declares the sender dead if it fits no agreement.
func (m *Machine) receiveDrop(from int, id agreementID, bitmap []byte) {
	switch a := m.agreements[id]; {
	case a != nil && a.decided != nil:
		m.network.Send(from, a.decided)
	case a != nil && a.leader == from && len(bitmap) == bitmapSize(len(a.members)):
		a.toDrop = bitmap
	default:
		m.declareDead(from, Rejected, fmt.Errorf("%w: it sent rank %d a request that fits no agreement", errs.ErrCorrupt, m.rank))
	}
}

// answerDrop answers the leader's request, if there is one and this rank has met it.
func (m *Machine) answerDrop(a *agreement) {
	if a.toDrop != nil && covers(bitmapOf(a.members, m.isDown), a.toDrop) && !m.holding() {
		a.toDrop = nil
		m.network.Send(a.leader, m.encodeReady(a))
	}
}
