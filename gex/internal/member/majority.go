package member

import (
	"fmt"
	"slices"

	"github.com/activemsg/activemsg/internal/errs"
)

// lossDelay is how long a rank without a majority waits for news that others have exited.
const lossDelay = 2 * newsDelay

// maxCloseKnit is the size up to which all members of an open job link to each other. Between
// hosts, a kill is known for an exit only to a rank that had reached the victim. So in such a job
// one voter is enough to go on, even if all the others are killed at once.
const maxCloseKnit = 16

var errExpelled = errs.Reworded(errs.ErrExpelled, "it was expelled")

func (m *Machine) closeKnit() bool { return m.open != nil && len(m.open.view.Members) <= maxCloseKnit }

// votes says whether a rank is a voter, as all are in a fixed job.
func (m *Machine) votes(rank int) bool {
	if m.open == nil {
		return true
	}
	i := m.open.view.Index(rank)
	return i >= 0 && m.open.view.Members[i].Voter
}

// outranks says whether this rank votes and another does not yet. Its verdict on that one then
// needs no witness, and their quarrel is not held against it.
func (m *Machine) outranks(other int) bool { return m.votes(m.rank) && !m.votes(other) }

// strangers returns the members to which this rank must yet link before it may become a voter.
// Each sends it a ping, which has it look again.
func (m *Machine) strangers() (ranks []int) {
	if !m.closeKnit() || m.votes(m.rank) {
		return nil
	}
	for _, member := range m.living() {
		if linked, _ := m.network.Link(member.Rank); !linked && member.Rank != m.rank {
			ranks = append(ranks, member.Rank)
		}
	}
	return ranks
}

// hasMajority says whether the living members are a majority of the voters. Verdicts are final,
// so if they are not for lossDelay, or this rank has withdrawn, it ends this rank's part in the job.
func (m *Machine) hasMajority() bool {
	v := m.open
	var voters []int
	survivors, doubted := 0, false
	for _, member := range v.view.Members {
		fate := m.fates[member.Rank]
		if fate == Finished { // It has hung up because this rank has closed.
			v.ended = true
			return false
		}
		if member.Voter {
			voters = append(voters, member.Rank)
		}
		if member.Voter && fate == alive {
			survivors, doubted = survivors+1, doubted || v.reports[member.Rank].Doubts && member.Rank != m.rank
		}
	}
	members := ranksOf(v.view.Members)
	lacking, now := 0, m.network.Now()
	if 2*survivors <= len(voters) {
		lacking = m.lackingVotes(voters, survivors, doubted || m.doubts(members))
	}
	if len(m.checking) > 0 || v.lackingSince == 0 {
		v.lackingSince = now
	}
	switch {
	case m.withdrawn:
		m.lose(fmt.Errorf("this rank has given way, since it cannot reach a member that others can: %w", errExpelled))
	case lacking == 0:
		v.lackingSince = 0
		return true
	case m.expelled:
		m.lose(fmt.Errorf("the job has gone on without this rank: %w", errExpelled))
	case now-v.lackingSince >= lossDelay:
		m.lose(fmt.Errorf("%w: of view %d only %s can be reached, %d too few; the others may be going on as the job",
			errs.ErrNoMajority, v.view.Number, errs.Ranks(slices.DeleteFunc(members, m.isDown)), lacking))
	default:
		m.followUpIn(lossDelay - (now - v.lackingSince))
	}
	return false
}

func (m *Machine) lose(err error) {
	m.open.ended = true
	m.open.observer.Lose(err)
}
