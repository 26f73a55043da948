package member

import (
	"fmt"
	"slices"
	"time"

	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
)

// The members of an open job agree on each step from one view to the next. It is Paxos, made
// simple by verdicts that are final:
//
//   - The leader is the oldest member that is not down, and its place in the view is its ballot.
//     A member never hears from an earlier leader again, which is the promise of Paxos.
//   - Each member reports to the leader whom it has given up, what it has accepted, and what it
//     wishes. It reports again whenever that changes. See report.go.
//   - The quorum is every member that the leader has not given up. They must all have given up
//     the rest, and be a majority of the voters, by the rule of Shrink. See majority.go.
//   - With a quorum, the leader proposes the accepted change with the highest ballot, or else one
//     of its own. Once all have accepted, it commits. See lead.go and install.go.
//
// A voter that has exited does not count. That is safe because whatever it helped to commit was
// also accepted by everybody that it had not given up, and exit.go tells those from the others.
//
// A quorum never again speaks to those outside it. So a member hears only of changes that drop
// ranks which it has given up, it has accepted each change before it hears of the commit, and
// no record is more than one step ahead of it. A record that breaks these rules is corrupt.
type views struct {
	observer     Observer
	view         directory.View
	incarnations map[int]uint64 // of the view's members
	finished     map[int]bool   // the members that are down, and ended in good order
	wishes       wishes
	ended        bool // this rank takes no more part
	step
}

// step is what lasts until the next view.
type step struct {
	accepted *proposal
	reports  map[int]report // the latest of each member that has sent one, and this rank's own
	reportTo int            // the leader that has this rank's, if there is one
	// lackingSince is when this rank found that it has no majority, or 0.
	lackingSince time.Duration
	early        []func() // events that belong to the next view
}

// An Observer is told what becomes of a member of an open job. It does not call the Machine.
type Observer interface {
	// Install comes before any record goes to the members that the view has admitted. Those that
	// it has dropped are down.
	Install(view directory.View, change directory.Change)
	// Lose says that this rank can never again be a part of the job.
	Lose(err error)
}

// Open makes this the machine of an open job's member, which has the given view. It comes before Start.
func (m *Machine) Open(view directory.View, observer Observer) {
	m.open = &views{observer: observer, incarnations: map[int]uint64{}, finished: map[int]bool{}}
	m.size = 0
	m.beginStep(view, view.Members)
	m.incarnation = m.incarnationOf(m.rank)
}

// Sponsor has this rank ask for an applicant's admission, until that comes or Dismiss is called.
func (m *Machine) Sponsor(a directory.Applicant) {
	m.open.wishes.Admit = append(m.open.wishes.Admit, a)
	m.followUp()
}

// Dismiss undoes Sponsor. The applicant may be admitted all the same.
func (m *Machine) Dismiss(token uint64) {
	m.open.wishes.dismiss(token)
	m.followUp()
}

// Leave asks for a view in which this rank is leaving.
func (m *Machine) Leave() {
	m.open.wishes.Leave = true
	m.followUp()
}

// Regroup asks for a step that forms a team, which comes once all that stay have asked.
func (m *Machine) Regroup() {
	m.open.wishes.Regroup = true
	m.followUp()
}

// AwaitedByView says what the next step waits for.
func (m *Machine) AwaitedByView() string {
	v := m.open
	if strangers := m.strangers(); strangers != nil {
		return "a connection to " + errs.Ranks(strangers)
	}
	if leader := m.leader(); leader != m.rank {
		return fmt.Sprintf("rank %d, which leads the agreement on views and waits for every member", leader)
	}
	var missing []int
	for _, member := range m.living() {
		if r, has := v.reports[member.Rank]; !has || v.wishes.Regroup && !r.Wishes.Regroup && !member.Leaving {
			missing = append(missing, member.Rank)
		}
	}
	if missing == nil {
		return "the members to agree on who is down"
	}
	return errs.Ranks(missing)
}

func (m *Machine) living() []directory.Member {
	return slices.DeleteFunc(slices.Clone(m.open.view.Members), func(member directory.Member) bool { return m.isDown(member.Rank) })
}

func (m *Machine) leader() int {
	members := m.open.view.Members
	return members[slices.IndexFunc(members, func(member directory.Member) bool { return !m.isDown(member.Rank) })].Rank
}

func ranksOf(members []directory.Member) []int {
	ranks := make([]int, len(members))
	for i, member := range members {
		ranks[i] = member.Rank
	}
	return ranks
}

// advanceViews reports to the leader, and on the leader takes as many steps as it can. A rank
// without a majority reports too, since it may be a step behind one with which it has.
func (m *Machine) advanceViews() {
	for v := m.open; !v.ended; {
		majority := m.hasMajority()
		if v.ended || m.holding() || m.strangers() != nil {
			return
		}
		m.report()
		if !majority || v.reportTo != m.rank || !m.lead() {
			return
		}
	}
}
