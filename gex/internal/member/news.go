package member

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/errs"
)

// newsDelay holds back news of a peer that may be alive and spreading its own
// verdict on this rank, so that two ranks that lose their link do not both get
// declared dead.
const newsDelay = 500 * time.Millisecond

// Down is the event of a rank that the network has given up. Later ones are ignored.
func (m *Machine) Down(rank int, fate Fate, err error) {
	switch {
	case m.isDown(rank):
		return
	case fate == Finished:
		m.fates[rank] = fate
	case fate == Vanished:
		m.declareDead(rank, m.fateOfEnded(rank), err)
	case fate == Exited, fate == Rejected:
		m.declareDead(rank, fate, err)
	case fate == Accuser:
		m.expelled, m.fates[rank] = true, fate
		m.after(newsDelay, rank, func() {
			m.blame(rank, err)
			m.followUp()
		})
	default:
		m.fates[rank] = Broken
		m.investigate(rank, err)
	}
	m.followUp()
}

// blame spreads the death of an accuser whose verdict the others have not taken up. But a
// rank whose own verdicts no witness has backed was cut off, and goes itself. So does a newcomer.
func (m *Machine) blame(accuser int, err error) {
	goes := !m.votes(m.rank)
	for _, s := range m.suspects {
		goes = goes || s.givenUp != nil
	}
	if goes {
		m.withdraw(accuser, err)
		return
	}
	m.spread(accuser, fmt.Errorf("it and rank %d have given each other up", m.rank))
}

// investigate finds out why a link has ended. If the rank is gone, the news goes at once.
// If it answers and has no complaint, the two have a quarrel.
func (m *Machine) investigate(rank int, err error) {
	found := Silent
	m.checking[rank] = true
	m.check(rank, freshBeats*m.beat, func(finding Finding) {
		found = finding
		if finding == Gone {
			m.declareDead(rank, m.fateOfEnded(rank), err)
		}
		delete(m.checking, rank)
		m.followUp()
	})
	m.after(newsDelay, rank, func() {
		goes := found == Alive && m.yields(rank) || found == Hostile && !m.votes(m.rank)
		if goes && m.spreadAs[rank] == alive {
			m.withdraw(rank, err)
		}
		m.spread(rank, err)
		m.followUp()
	})
}

// receiveNews handles another rank's report that rank is down. If rank has exited and
// its last records may still be on their way here, they get some time to arrive.
func (m *Machine) receiveNews(rank int, fate Fate, err error) {
	if fate == Vanished && (!m.isDown(rank) || m.checking[rank]) && m.fateOfEnded(rank) == Exited {
		fate = Exited // This rank heard it lately, which the finder did not.
	}
	linked, up := m.network.Link(rank)
	lingers := linked && errors.Is(err, errs.ErrFinished) // until every peer has read its last records
	if fate != Exited && fate != Vanished || m.isDown(rank) || !up && !lingers && !peer.OwesRecords(err, m.rank) {
		m.declareDead(rank, fate, err)
	} else if !m.leaving[rank] {
		// The link will say so too, after the rank's last records.
		m.leaving[rank] = true
		patience := newsDelay
		if errors.Is(err, errs.ErrDeparted) {
			patience += engine.DepartureLinger
		}
		if lingers {
			patience = max(patience, beatsPerHeartbeat*m.beat)
		}
		m.after(patience, rank, func() {
			m.declareDead(rank, fate, err)
			m.followUp()
		})
	}
}

// weight orders the fates by how much they tell. News replaces only a lighter fate.
var weight = [...]int{alive: 0, Vanished: 1, Broken: 2, Rejected: 2, Exited: 3, Accuser: 4, Finished: 4}

// declareDead gives a rank up and tells everyone.
func (m *Machine) declareDead(rank int, fate Fate, err error) {
	m.giveUp(rank, fate, err)
	m.spread(rank, err)
}

// giveUp marks a rank down here, or if it is, notes what more is known of it.
func (m *Machine) giveUp(rank int, fate Fate, err error) {
	ended := fate == Exited || fate == Vanished
	// A member that left in good order had not given this rank up, however old that word is.
	finished := m.open != nil && errors.Is(err, errs.ErrFinished)
	if ended && !finished && m.blind() {
		fate = Rejected
	}
	if !m.isDown(rank) {
		if linked, _ := m.network.Link(rank); linked && !ended {
			m.network.Send(rank, m.encodeNews(rank, fate, err)) // If it was only paused, it learns that it was expelled.
		}
		m.holdFor(rank, err)
		m.network.Fail(rank, err)
	}
	// A first link that failed here, for a rank that is then found gone, says no more than a
	// dial that came a moment later. So it leaves no doubt, unless one has been spread.
	unlinked := fate == Vanished && m.checking[rank] && m.spreadAs[rank] == alive && m.fateOfEnded(rank) == Vanished
	if unlinked || weight[fate] > weight[m.fates[rank]] {
		m.fates[rank] = fate
	}
	if finished {
		m.open.finished[rank] = true
	}
}

// spread tells the neighbours of a rank that is down, unless they know as much, and keeps
// the news for those that come later.
func (m *Machine) spread(rank int, err error) {
	fate := m.fates[rank]
	if fate == Accuser {
		fate = Broken
	}
	delete(m.suspects, rank)
	if m.withdrawn || fate == Finished || weight[fate] <= weight[m.spreadAs[rank]] {
		return
	}
	record := m.encodeNews(rank, fate, err)
	m.spreadAs[rank], m.news = fate, append(m.news, record)
	for _, neighbour := range m.neighbours {
		m.network.Send(neighbour, record)
	}
}

// followUp ends each event that may have changed a fate.
func (m *Machine) followUp() {
	if m.open != nil {
		m.advanceViews()
	}
	m.repairOverlay()
	for _, a := range slices.Clone(m.undecided) {
		m.advance(a)
	}
}

// followUpIn has followUp called after d, unless such a call is due already.
func (m *Machine) followUpIn(d time.Duration) {
	if !m.timed {
		m.timed = true
		m.network.After(d, func() {
			m.timed = false
			m.followUp()
		})
	}
}

// chooseNeighbours returns the first living ranks at distances of at least 1, 2, 4 and so on.
// The first of them forms a ring, so news reaches every rank whichever have died; the rest get
// it there in a logarithmic number of hops. In a small open job it returns all.
func (m *Machine) chooseNeighbours() (neighbours []int) {
	if m.closeKnit() {
		return slices.DeleteFunc(ranksOf(m.open.view.Members), func(rank int) bool { return rank == m.rank || m.isDown(rank) })
	}
	for step, distance := 1, 1; step < m.size; step *= 2 {
		for distance = max(distance, step); distance < m.size; distance++ {
			rank := (m.rank + distance) % m.size
			if fate := m.fates[rank]; fate == alive || fate == Finished {
				neighbours = append(neighbours, rank)
				break
			}
		}
	}
	return slices.Compact(neighbours)
}

// repairOverlay replaces the neighbours that are down, and brings new ones up to date.
func (m *Machine) repairOverlay() {
	neighbours := m.chooseNeighbours()
	for _, rank := range neighbours {
		if !slices.Contains(m.neighbours, rank) {
			m.network.Send(rank, []byte{pingRecord})
			for _, record := range m.news {
				m.network.Send(rank, record)
			}
		}
	}
	m.neighbours = neighbours
}
