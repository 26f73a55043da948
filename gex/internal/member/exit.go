package member

import (
	"errors"
	"slices"
	"time"

	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/errs"
)

// A rank that has exited has no vote. But one that is merely found gone may have given this
// rank up, gone on with others and finished. So an end counts only in these cases.
//
//   - The rank said that it leaves, which it says only to those that it has not given up.
//   - It was heard at most freshBeats before it was found gone. A verdict of its own takes
//     far longer than that. If it took the verdict from others while still in touch with the
//     victim, it held every agreement back, on all members, for longer than that.
//   - It was gone when first dialled, and no survivor has a doubt: none has lost a member in
//     any other way, or is missing one's heartbeats. Whoever goes on without a rank leaves
//     such a trace on the overlay.
//
// To be heard is to be heard on the main link, which would also bring word of a verdict. A silent
// lane neither hides an exit nor spares a rank the hold.

// evidence is what decides whether an end counts.
type evidence struct {
	lastBeat   time.Duration
	heardAfter map[int]time.Duration // for each contact, a time after which it was heard, or first dialled
	outOfBand  map[int]time.Duration // the last beat that found a contact's heartbeat to have come that way
	blindUntil time.Duration         // after a pause, what this rank hears may be old
	expelled   bool                  // a peer has declared this rank dead
	holdUntil  time.Duration         // before it, this rank lets no team or view go on
	checking   map[int]bool          // the Broken ranks that may yet be found gone
}

func (m *Machine) noteBeat(contacts []peer.Contact) {
	m.blind()
	for _, c := range contacts {
		if _, known := m.heardAfter[c.Rank]; c.Heard || !known {
			m.heardAfter[c.Rank] = m.lastBeat
		}
		if c.OutOfBand {
			m.outOfBand[c.Rank] = m.network.Now()
		}
	}
	m.lastBeat = m.network.Now()
}

// blind reports whether the job may have gone on without this rank, whatever it hears.
func (m *Machine) blind() bool {
	now := m.network.Now()
	if now-m.lastBeat > freshBeats*m.beat {
		m.blindUntil = now + freshBeats*m.beat
	}
	return m.expelled || now < m.blindUntil
}

// heardWithin reports whether a rank was surely heard, or first dialled, within so many beats.
func (m *Machine) heardWithin(rank int, beats time.Duration) bool {
	after, known := m.heardAfter[rank]
	if !known {
		after = m.lastBeat
	}
	return m.network.Now()-after <= beats*m.beat
}

// heardOutOfBand reports whether such a heartbeat has come within so many beats. It may
// have been sent long before, so it speaks for a rank's life, but never for its exit.
func (m *Machine) heardOutOfBand(rank int, beats time.Duration) bool {
	at, known := m.outOfBand[rank]
	return known && m.network.Now()-at <= beats*m.beat
}

// fateOfEnded returns the fate of a rank whose process has just been found gone.
func (m *Machine) fateOfEnded(rank int) Fate {
	linked, _ := m.network.Link(rank)
	switch {
	case m.blind(), !m.heardWithin(rank, freshBeats):
		return Rejected
	case linked:
		return Exited
	}
	return Vanished
}

// holdFor follows the giving up of a rank that may be alive, and may have heard this one lately.
func (m *Machine) holdFor(rank int, cause error) {
	linked, _ := m.network.Link(rank)
	mayHear := errors.Is(cause, errs.ErrSilent) || errors.Is(cause, errs.ErrCorrupt)
	if linked && mayHear && (m.heardWithin(rank, inTouchBeats) || m.heardOutOfBand(rank, inTouchBeats)) {
		m.holdUntil = m.network.Now() + holdBeats*m.beat
	}
}

// holding says whether a rank that this one has given up may still count on it.
func (m *Machine) holding() bool {
	left := m.holdUntil - m.network.Now()
	if left > 0 {
		m.followUpIn(min(left, lossDelay))
	}
	return left > 0
}

// doubts reports whether some of the members may be going on, or have gone on, without this rank.
func (m *Machine) doubts(members []int) bool {
	return m.blind() || slices.ContainsFunc(members, func(rank int) bool {
		switch m.fates[rank] {
		case alive:
			return !m.heardWithin(rank, freshBeats)
		case Broken:
			return !m.checking[rank]
		}
		return m.fates[rank] == Rejected || m.fates[rank] == Accuser
	})
}
