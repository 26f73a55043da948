package member

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/errs"
)

// Before a rank is declared dead, a few third ranks, the witnesses, are asked to try it.
//
//   - If none of them reaches it either, the verdict is spread.
//   - If one does, only the path between the two is broken. That is a quarrel, and both
//     ends settle it alike: see yields. A rank with several quarrels goes itself.
//     But if the path is known to work, the rank is only busy or short of descriptors.
//   - If no witness answers, this rank may be the one that is cut off. It gives the suspect
//     up, so that its program need not wait, but tells nobody until a witness agrees.
//
// In an open job, a newcomer that has no vote yet never costs a voter its place: see outranks.
const (
	maxWitnesses = 3
	// witnessTime is how long a refused connection waits for a witness. It keeps the
	// notice of a killed rank within a second.
	witnessTime = 500 * time.Millisecond
)

// A suspect is a rank about which witnesses have been asked.
type suspect struct {
	findings map[int]Finding // each witness's latest
	refusal  *refusal        // set while one awaits a witness
	excused  int             // the beats of its silence up to the last at which the path worked
	refused  bool            // there has been one
	reached  bool            // it was at an address where the rank had been reached
	givenUp  error           // the cause, if it is down here and that has not been spread
}

// A refusal is a connection that a rank's host has refused.
type refusal struct {
	err  error
	fate Fate // if it has indeed ended
}

func (s *suspect) found(finding Finding) bool {
	return slices.Contains(slices.Collect(maps.Values(s.findings)), finding)
}

// Beat is the event that comes ten times in each heartbeat time, while this rank reads its links.
func (m *Machine) Beat(contacts []peer.Contact) {
	if m.open != nil {
		contacts = slices.DeleteFunc(contacts, func(c peer.Contact) bool { return c.Incarnation != m.incarnationOf(c.Rank) })
		defer m.followUp() // doubts come and go with time
	}
	m.noteBeat(contacts)
	m.contacts = contacts
	quarrels := 0
	for _, c := range contacts {
		s := m.suspects[c.Rank]
		switch {
		case m.isDown(c.Rank):
		case c.Silence >= askBeats && c.PathWorks:
			s = m.ask(c.Rank)
			s.excused = c.Silence
			// Its life now hangs on the witnesses' word, so only the living count.
			maps.DeleteFunc(s.findings, func(witness int, _ Finding) bool { return m.isDown(witness) })
		case c.Silence >= askBeats:
			s = m.ask(c.Rank)
			if s.found(Alive) && c.Silence-s.excused >= askBeats && !m.outranks(c.Rank) {
				quarrels++
			}
		case c.Silence == 0 && s != nil && s.refusal == nil:
			delete(m.suspects, c.Rank)
		}
	}
	if len(m.suspects) == 0 {
		return
	}
	for _, rank := range slices.Sorted(maps.Keys(m.suspects)) {
		if m.suspects[rank].givenUp != nil {
			m.ask(rank)
		}
	}
	for _, c := range contacts {
		if c.Silence >= verdictBeats && !m.isDown(c.Rank) {
			m.judge(c, quarrels)
		}
	}
	m.followUp()
}

func (m *Machine) judge(c peer.Contact, quarrels int) {
	s := m.suspects[c.Rank]
	heartbeat := beatsPerHeartbeat * m.beat
	silent := fmt.Errorf("%w for more than the heartbeat time of %v, as rank %d found", errs.ErrSilent, heartbeat, m.rank)
	switch {
	case s.refusal != nil: // that is settled soon, and says more
	case len(s.findings) == 0 && !m.outranks(c.Rank) || m.withdrawn:
		m.giveUp(c.Rank, Rejected, errs.Unconfirmed(silent))
		s.givenUp = silent
	case !s.found(Alive):
		m.declareDead(c.Rank, Rejected, silent)
	case c.Silence-s.excused < verdictBeats:
	case quarrels > 1, c.Silence-s.excused >= quarrelBeats && m.yields(c.Rank):
		m.withdraw(c.Rank, silent)
	case c.Silence-s.excused >= quarrelBeats:
		m.declareDead(c.Rank, Rejected, m.quarrel(c.Rank))
	}
}

func (m *Machine) quarrel(other int) error {
	return fmt.Errorf("%w on the path between ranks %d and %d for more than the heartbeat time of %v, though others could reach both",
		errs.ErrSilent, min(m.rank, other), max(m.rank, other), beatsPerHeartbeat*m.beat)
}

// withdraw declares this rank dead, since it cannot reach one that others can.
func (m *Machine) withdraw(other int, cause error) {
	m.giveUp(other, Rejected, errs.Unconfirmed(cause))
	if m.withdrawn {
		return
	}
	m.withdrawn, m.expelled = true, true
	record := m.encodeNews(m.rank, Rejected, m.quarrel(other))
	m.news = append(m.news, record) // Later neighbours must not wait for this rank's verdicts.
	for _, rank := range m.acquaintances() {
		m.network.Send(rank, record)
	}
}

// acquaintances returns the living ranks that are neighbours or contacts.
func (m *Machine) acquaintances() []int {
	ranks := slices.Clone(m.neighbours)
	for _, c := range m.contacts {
		ranks = append(ranks, c.Rank)
	}
	slices.Sort(ranks)
	return slices.DeleteFunc(slices.Compact(ranks), m.isDown)
}

// silence returns for how many beats a rank had been silent at the last, or false if it was no contact.
func (m *Machine) silence(rank int) (int, bool) {
	i, found := slices.BinarySearchFunc(m.contacts, rank, func(c peer.Contact, rank int) int { return cmp.Compare(c.Rank, rank) })
	if !found {
		return 0, false
	}
	return m.contacts[i].Silence, true
}

func (m *Machine) suspect(rank int) *suspect {
	s := m.suspects[rank]
	if s == nil {
		s = &suspect{findings: map[int]Finding{}}
		m.suspects[rank] = s
	}
	return s
}

// witnesses returns a few ranks to ask about a suspect. They are those that follow it,
// so that the work is shared. A newcomer is no witness against a voter, which may not have heard
// of it yet.
func (m *Machine) witnesses(suspect int) []int {
	ranks := slices.DeleteFunc(m.acquaintances(), func(rank int) bool {
		silence, _ := m.silence(rank)
		return rank == suspect || silence > checkBeats || !m.votes(rank) && m.votes(suspect)
	})
	i, _ := slices.BinarySearch(ranks, suspect)
	ranks = slices.Concat(ranks[i:], ranks[:i])
	return ranks[:min(len(ranks), maxWitnesses)]
}

func (m *Machine) ask(rank int) *suspect {
	for _, witness := range m.witnesses(rank) {
		m.network.Send(witness, m.encodeRank(askRecord, rank))
	}
	return m.suspect(rank)
}

// Refused is the event of a connection that a rank's host has refused. reached says whether
// the rank was once reached at that address. A repeated refusal counts only if that is new, as
// when an earlier dial that the rank did answer has ended since.
func (m *Machine) Refused(rank int, reached bool, err error) {
	if m.isDown(rank) {
		return
	}
	if s := m.suspect(rank); s.refused && (s.reached || !reached) {
		return
	}
	s, r := m.ask(rank), &refusal{err, m.fateOfEnded(rank)}
	clear(s.findings)
	s.refusal, s.refused, s.reached = r, true, reached
	patience := witnessTime
	if len(m.witnesses(rank)) == 0 {
		patience = 0
	}
	m.after(patience, rank, func() {
		if s.refusal == r {
			m.settleRefusal(rank, s)
			m.followUp()
		}
	})
}

// settleRefusal follows the first witness's word, or the lack of any. A rank that it
// leaves alive is judged by its silence.
func (m *Machine) settleRefusal(rank int, s *suspect) {
	r := s.refusal
	s.refusal = nil
	switch linked, _ := m.network.Link(rank); {
	case s.found(Alive), m.isDown(rank):
	case s.reached, s.found(Gone):
		m.declareDead(rank, r.fate, r.err)
	case linked: // it has only ever dialled this rank, and may do so again
	case len(s.findings) > 0, m.outranks(rank):
		m.declareDead(rank, Broken, r.err)
	default:
		m.giveUp(rank, Broken, errs.Unconfirmed(r.err))
		s.givenUp = r.err
	}
}

// testify answers a rank that asks about another.
func (m *Machine) testify(asker, rank int) {
	first := m.askers[rank] == nil
	if !slices.Contains(m.askers[rank], asker) {
		m.askers[rank] = append(m.askers[rank], asker)
	}
	answer := func(finding Finding) {
		// A rank that is too busy to take a connection still sends heartbeats.
		silence, contact := m.silence(rank)
		_, up := m.network.Link(rank)
		heard := contact && silence <= 1 || m.heardOutOfBand(rank, checkBeats)
		if finding == Hostile || finding == Silent && up && heard {
			finding = Alive
		}
		if m.isDown(rank) && finding == Alive {
			finding = Silent
		}
		for _, asker := range m.askers[rank] {
			m.network.Send(asker, append(m.encodeRank(findingRecord, rank), byte(finding)))
		}
		delete(m.askers, rank)
	}
	switch fate := m.fates[rank]; {
	case !first:
	case fate == Exited, fate == Vanished:
		answer(Gone)
	default:
		m.check(rank, checkBeats*m.beat, answer)
	}
}

// hear takes a witness's finding.
func (m *Machine) hear(witness, rank int, finding Finding) {
	s := m.suspects[rank]
	if s == nil {
		return
	}
	s.findings[witness] = finding
	switch cause := s.givenUp; {
	case cause != nil && finding == Alive && (errors.Is(cause, errs.ErrSilent) || m.yields(rank)):
		delete(m.suspects, rank)
		m.withdraw(rank, cause)
	case cause != nil:
		m.spread(rank, cause)
	case s.refusal != nil:
		m.settleRefusal(rank, s)
	}
}
