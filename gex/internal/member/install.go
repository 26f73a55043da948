package member

import (
	"maps"
	"slices"

	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/directory"
)

// install takes the step that this rank has accepted, and passes the commit on to all who have
// reported here.
func (m *Machine) install() {
	v := m.open
	c, early := v.accepted.Change, v.early
	commit := viewMessage{Step: v.view.Step, Commit: true}.encode()
	for _, rank := range slices.Sorted(maps.Keys(v.reports)) {
		if rank != m.rank && !m.isDown(rank) {
			m.network.Send(rank, commit)
		}
	}
	for _, rank := range slices.Concat(c.Failed, c.Finished) {
		m.forget(rank)
	}
	next := v.view.Apply(c)
	m.beginStep(next, next.Members[len(next.Members)-len(c.Joined):])
	v.wishes.Regroup = v.wishes.Regroup && !c.Regroup
	// A member that took part in this step has outlived the accusers that it drops.
	m.expelled = m.expelled && slices.ContainsFunc(next.Members, func(member directory.Member) bool { return m.fates[member.Rank] == Accuser })
	v.observer.Install(next, c)
	for _, event := range early {
		event()
	}
}

// beginStep begins the step that follows a view. Nothing is known against its new members, and the
// ranks that it has skipped are down.
func (m *Machine) beginStep(view directory.View, joined []directory.Member) {
	v := m.open
	for ; m.size < view.Size; m.size++ {
		m.fates[m.size] = Rejected
	}
	for _, member := range joined {
		v.incarnations[member.Rank] = member.Incarnation
		v.wishes.dismiss(member.Token)
		delete(m.fates, member.Rank)
	}
	v.view, v.step = view, step{reports: map[int]report{}}
}

// forget drops all that is known of a member that a view has dropped, but that its rank is down.
// Every event that concerns it lapses.
func (m *Machine) forget(rank int) {
	isIt := func(other int) bool { return other == rank }
	delete(m.open.incarnations, rank)
	delete(m.open.finished, rank)
	delete(m.spreadAs, rank)
	delete(m.leaving, rank)
	delete(m.suspects, rank)
	delete(m.askers, rank)
	delete(m.heardAfter, rank)
	delete(m.outOfBand, rank)
	delete(m.checking, rank)
	m.news = slices.DeleteFunc(m.news, func(record []byte) bool { return int(le.Uint32(record[1:])) == rank })
	m.neighbours = slices.DeleteFunc(slices.Clone(m.neighbours), isIt) // Start has given the slice away.
	m.contacts = slices.DeleteFunc(m.contacts, func(c peer.Contact) bool { return c.Rank == rank })
	for _, s := range m.suspects {
		delete(s.findings, rank)
	}
	for other, askers := range m.askers {
		m.askers[other] = slices.DeleteFunc(askers, isIt)
	}
}
