package member

import (
	"fmt"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
)

const beatsPerHeartbeat = 10

// beat pings every contact and gives up those that have been silent too long.
// Silence is counted in this rank's own beats, not by the clock, so time in
// which it was itself paused or starved is held against nobody.
func (m *Member) beat() {
	m.notePause()
	m.lastBeat = time.Now()
	var contacts, silent []int
	m.network.Contacts(func(rank int, heard bool) {
		m.misses[rank]++
		if heard {
			m.misses[rank] = 0
		}
		// The extra beat covers the gap between a peer's last ping and its pause.
		if m.misses[rank] > beatsPerHeartbeat {
			silent = append(silent, rank)
		} else {
			contacts = append(contacts, rank)
		}
	})
	for _, rank := range contacts {
		m.network.Send(rank, []byte{pingRecord})
	}
	if len(silent) > 0 {
		m.declareDead(Rejected, fmt.Errorf("%w for more than the heartbeat time of %v, as rank %d found", errs.ErrSilent, m.heartbeat, m.rank), silent...)
	}
}

// notePause detects that this rank has not run for a whole heartbeat time, which is
// long enough for its peers to have declared it dead.
func (m *Member) notePause() {
	if time.Since(m.lastBeat) > m.heartbeat {
		m.maybeExpelledUntil = time.Now().Add(m.heartbeat)
	}
}

// maybeExpelled reports whether the job may have gone on without this rank. Ranks that it
// then finds gone may have finished that job, so they must not count as exited.
func (m *Member) maybeExpelled() bool {
	m.notePause()
	return m.expelled || time.Now().Before(m.maybeExpelledUntil)
}
