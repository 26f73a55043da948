package member

import (
	"bytes"
	"slices"

	"github.com/activemsg/activemsg/internal/directory"
)

// A report is what a member tells the leader.
type report struct {
	Down     []byte    // a bit for each member
	Doubts   bool      `json:",omitempty"`
	Accepted *proposal `json:",omitempty"`
	Wishes   wishes
}

type proposal struct {
	Ballot int
	Change directory.Change
}

type wishes struct {
	Admit          []directory.Applicant `json:",omitempty"`
	Leave, Regroup bool                  `json:",omitempty"`
}

func (w *wishes) dismiss(token uint64) {
	w.Admit = slices.DeleteFunc(w.Admit, func(a directory.Applicant) bool { return a.Token == token })
}

// repeats says whether two of this rank's own reports are the same.
func (r report) repeats(last report) bool {
	return bytes.Equal(r.Down, last.Down) && r.Doubts == last.Doubts && r.Accepted == last.Accepted &&
		r.Wishes.Leave == last.Wishes.Leave && r.Wishes.Regroup == last.Wishes.Regroup &&
		slices.EqualFunc(r.Wishes.Admit, last.Wishes.Admit, func(a, b directory.Applicant) bool { return a.Token == b.Token })
}

// report tells the leader what has changed. A leader that takes over tells everybody, since a
// member that is a step ahead would not report to it.
func (m *Machine) report() {
	v, own, leader := m.open, m.ownReport(), m.leader()
	last, has := v.reports[m.rank]
	newLeader := !has || leader != v.reportTo
	v.reportTo, v.reports[m.rank] = leader, own
	message := viewMessage{Step: v.view.Step, Report: &own}
	switch {
	case leader != m.rank && (newLeader || !own.repeats(last)):
		m.network.Send(leader, message.encode())
	case leader == m.rank && newLeader && v.view.Index(leader) > 0:
		m.tellFollowers(message)
	}
}

func (m *Machine) ownReport() report {
	v := m.open
	members := ranksOf(v.view.Members)
	own := report{Down: bitmapOf(members, m.isDown), Accepted: v.accepted, Wishes: wishes{Leave: v.wishes.Leave, Regroup: v.wishes.Regroup}}
	// Doubts matter only to the votes of the ranks that have vanished.
	own.Doubts = slices.ContainsFunc(members, m.isDown) && m.doubts(members)
	for _, a := range v.wishes.Admit {
		if free := m.incarnationOf(a.Rank) == 0 || m.isDown(a.Rank); free && len(own.Wishes.Admit) < maxJoined {
			own.Wishes.Admit = append(own.Wishes.Admit, a)
		}
	}
	return own
}
