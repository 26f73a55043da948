package member

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/activemsg/activemsg/internal/errs"
)

// An agreement is led by the lowest member that is not down. The others tell it
// that they are ready, and it tells them the same; once it has heard from every
// member that is not down, it decides. Whoever has a decision gives it to all
// who say that they are ready, so a new leader learns of its predecessor's
// decision, if any survivor has it, before it could make another.
type agreement struct {
	id      agreementID
	ready   map[int]bool
	decided []byte // the decision record

	// Set when this rank takes part.
	members, electorate []int
	leader              int           // the latest leader that this rank knows of, or -1
	verifying, verified bool          // whether verify is under way, and whether it has finished
	done                chan struct{} // closed once decided
}

type agreementID struct {
	team  uint64
	round uint32
}

// A Poll is the question of who is left of a team. Its members all ask the same.
type Poll struct {
	Team    uint64
	Members []int // job ranks, this one among them
	// Of the Electorate's ranks that are not known to have exited, more than half
	// must survive. If it is empty, any number will do.
	Electorate []int
}

// Agree returns the members that took part and were not down, in their order,
// and a number that is new for the team. Every survivor gets the same answer,
// or every survivor gets errs.ErrNoMajority. If ctx ends first, this rank still
// takes part, and the next call for the team waits for the same agreement.
func (m *Member) Agree(ctx context.Context, poll Poll) (survivors []int, round uint32, err error) {
	entered := make(chan *agreement, 1)
	m.post(func() { entered <- m.enter(poll) })
	var a *agreement
	select {
	case a = <-entered:
	case <-m.ctx.Done():
		return nil, 0, errs.ErrClosed
	}
	select {
	case <-a.done:
	case <-m.ctx.Done():
		return nil, 0, errs.ErrClosed
	case <-ctx.Done():
		return nil, 0, fmt.Errorf("waiting for %s: %w", m.awaited(a), context.Cause(ctx))
	}
	m.post(func() { m.rounds[poll.Team] = max(m.rounds[poll.Team], a.id.round+1) })
	survivors, _ = a.split(a.decided)
	if lacking := le.Uint32(a.decided[readySize:]); lacking > 0 {
		return nil, 0, fmt.Errorf("%w: only %s can be reached, %d too few; the others are not known to have exited, and may be going on as the job",
			errs.ErrNoMajority, errs.Ranks(survivors), lacking)
	}
	return survivors, a.id.round, nil
}

func (m *Member) awaited(a *agreement) string {
	answer := make(chan string, 1)
	m.post(func() {
		if a.leader == m.rank {
			answer <- errs.Ranks(m.missing(a))
		} else {
			answer <- fmt.Sprintf("rank %d, which leads the agreement and waits for all survivors", a.leader)
		}
	})
	select {
	case who := <-answer:
		return who
	case <-m.ctx.Done():
		return "the survivors"
	}
}

func (m *Member) agreement(id agreementID) *agreement {
	a := m.agreements[id]
	if a == nil {
		a = &agreement{id: id, ready: map[int]bool{}, leader: -1, done: make(chan struct{})}
		m.agreements[id] = a
	}
	return a
}

func (m *Member) enter(poll Poll) *agreement {
	a := m.agreement(agreementID{poll.Team, m.rounds[poll.Team]})
	if a.members == nil {
		a.members, a.electorate = poll.Members, poll.Electorate
		m.advance(a)
	}
	return a
}

func (m *Member) ready(from int, id agreementID) {
	a := m.agreement(id)
	if a.decided != nil {
		m.network.Send(from, a.decided)
		return
	}
	a.ready[from] = true
	if a.leader == m.rank {
		m.advance(a)
	}
}

func (m *Member) advanceAll() {
	for _, a := range m.agreements {
		m.advance(a)
	}
}

// advance picks a new leader if the last is down. On the leader, it decides once
// every living member is ready.
func (m *Member) advance(a *agreement) {
	if a.members == nil || a.decided != nil || a.verifying {
		return
	}
	if a.leader < 0 || m.isDown(a.leader) {
		a.leader = a.members[slices.IndexFunc(a.members, func(rank int) bool { return !m.isDown(rank) })]
		for _, rank := range a.members {
			if rank != m.rank && (rank == a.leader || a.leader == m.rank) {
				m.network.Send(rank, a.id.encode(readyRecord))
			}
		}
	}
	// The count spares the leader a pass over the members for each of them.
	if a.leader != m.rank || len(a.ready)+len(m.fates)+1 < len(a.members) || len(m.missing(a)) > 0 {
		return
	}
	decision := m.propose(a)
	if le.Uint32(decision[readySize:]) > 0 && !a.verified {
		m.verify(a)
	} else {
		m.decide(a, decision)
	}
}

func (m *Member) missing(a *agreement) []int {
	var missing []int
	for _, rank := range a.members {
		if rank != m.rank && !a.ready[rank] && !m.isDown(rank) {
			missing = append(missing, rank)
		}
	}
	return missing
}

// propose returns the decision record for the members that are alive now.
func (m *Member) propose(a *agreement) []byte {
	bitmap := make([]byte, (len(a.members)+7)/8)
	survivors, electors := 0, 0
	for i, rank := range a.members {
		if !m.isDown(rank) {
			bitmap[i/8] |= 1 << (i % 8)
			survivors++
		}
	}
	for _, rank := range a.electorate {
		if fate := m.fates[rank]; fate != Exited && fate != Finished {
			electors++
		}
	}
	lacking := max(0, electors/2+1-survivors)
	return append(le.AppendUint32(a.id.encode(decisionRecord), uint32(lacking)), bitmap...)
}

// verify runs before the leader decides that there is no majority. It asks again
// whether the ranks whose links broke have exited, since then they do not count.
func (m *Member) verify(a *agreement) {
	a.verifying = true
	unsure := slices.DeleteFunc(slices.Clone(a.electorate), func(rank int) bool { return m.fates[rank] != Broken })
	m.running.Go(func() {
		ctx, cancel := context.WithTimeout(m.ctx, m.heartbeat)
		defer cancel()
		var checks sync.WaitGroup
		for _, rank := range unsure {
			checks.Go(func() {
				if m.network.Gone(ctx, rank) {
					m.post(func() { m.confirmExit(rank) })
				}
			})
		}
		checks.Wait()
		m.post(func() {
			// A link that broke meanwhile needs the same chance.
			a.verifying, a.verified = false, !slices.ContainsFunc(a.electorate, func(rank int) bool {
				return m.fates[rank] == Broken && !slices.Contains(unsure, rank)
			})
			m.advance(a)
		})
	})
}

// adopt accepts a peer's decision, or declares the peer dead if it fits no agreement.
func (m *Member) adopt(from int, decision []byte) {
	a := m.agreements[decodeID(decision)]
	if a != nil && a.decided != nil {
		return
	}
	if a != nil && a.members != nil && len(decision) == decisionSize+(len(a.members)+7)/8 {
		if survivors, _ := a.split(decision); slices.Contains(survivors, m.rank) {
			delete(a.ready, from)
			m.decide(a, decision)
			return
		}
	}
	m.declareDead(Rejected, fmt.Errorf("%w: it sent rank %d a decision that fits no agreement", errs.ErrCorrupt, m.rank), from)
}

func (m *Member) decide(a *agreement, decision []byte) {
	a.decided = decision
	_, left := a.split(decision)
	m.declareDead(Broken, errLeftOut, left...)
	for rank := range a.ready {
		m.network.Send(rank, decision)
	}
	a.ready = nil
	close(a.done)
}

var errLeftOut = errors.New("the survivors have agreed to go on without it")

func (a *agreement) split(decision []byte) (survivors, left []int) {
	for i, rank := range a.members {
		if decision[decisionSize+i/8]&(1<<(i%8)) != 0 {
			survivors = append(survivors, rank)
		} else {
			left = append(left, rank)
		}
	}
	return survivors, left
}
