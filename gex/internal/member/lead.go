package member

import (
	"slices"

	"github.com/activemsg/activemsg/internal/directory"
)

// These keep a report within a control record. What is left over takes another step.
const maxJoined, maxDropped = 2, 128

// lead proposes or commits, if it has a quorum and there is something to. It says whether it did.
func (m *Machine) lead() bool {
	v, living := m.open, m.living()
	ballot := v.view.Index(m.rank)
	isOwn := func(p *proposal) bool { return p != nil && p.Ballot == ballot }
	var chosen *proposal
	for _, member := range living {
		r, has := v.reports[member.Rank]
		if !has || isOwn(v.accepted) && !isOwn(r.Accepted) {
			return false
		}
		if r.Accepted != nil && (chosen == nil || r.Accepted.Ballot > chosen.Ballot) {
			chosen = r.Accepted
		}
	}
	if !m.shareVerdicts(living) {
		return false
	}
	if isOwn(v.accepted) {
		m.install()
		return true
	}
	if chosen == nil {
		change, needed := m.compose(living)
		if !needed {
			return false
		}
		chosen = &proposal{Change: change}
	}
	v.accepted = &proposal{ballot, chosen.Change}
	m.tellFollowers(viewMessage{Step: v.view.Step, Propose: &chosen.Change})
	return true
}

func (m *Machine) tellFollowers(message viewMessage) {
	record := message.encode()
	for _, member := range m.living()[1:] {
		m.network.Send(member.Rank, record)
	}
}

// shareVerdicts says whether the living members have given up all that this rank has.
func (m *Machine) shareVerdicts(living []directory.Member) bool {
	reports := m.open.reports
	down := reports[m.rank].Down
	return !slices.ContainsFunc(living, func(member directory.Member) bool { return !covers(reports[member.Rank].Down, down) })
}

// compose returns the change that the members' deaths and wishes call for.
func (m *Machine) compose(living []directory.Member) (c directory.Change, needed bool) {
	v := m.open
	taken := map[int]bool{}
	for _, member := range v.view.Members {
		switch rank := member.Rank; {
		case !m.isDown(rank), len(c.Failed)+len(c.Finished) == maxDropped:
			taken[rank] = true
		case v.finished[rank]:
			c.Finished = append(c.Finished, rank)
		default:
			c.Failed = append(c.Failed, rank)
		}
	}
	regroup := slices.ContainsFunc(living, func(member directory.Member) bool { return !member.Leaving })
	for _, member := range living {
		wishes := v.reports[member.Rank].Wishes
		needed, regroup = needed || !member.Voter, regroup && (wishes.Regroup || member.Leaving)
		if wishes.Leave && !member.Leaving && len(c.Leaving) < maxDropped {
			c.Leaving = append(c.Leaving, member.Rank)
		}
		for _, a := range wishes.Admit {
			// The founders' ranks are kept for them, since they restart with those.
			for rank := v.view.Founders; a.Rank == directory.AnyRank; rank++ {
				if !taken[rank] {
					a.Rank = rank
				}
			}
			if len(c.Joined) < maxJoined && !taken[a.Rank] && a.Rank < directory.MaxOpenRanks {
				c.Joined, taken[a.Rank] = append(c.Joined, a), true
			}
		}
	}
	needed = needed || len(c.Failed)+len(c.Finished)+len(c.Leaving)+len(c.Joined) > 0
	c.Regroup = regroup && !needed
	return c, needed || regroup
}
