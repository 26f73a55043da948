package peer

// Ping sends a heartbeat, which is a Receipt record, on each link to another rank. It
// writes on the caller's goroutine, since others may be waiting behind the program's.
// If a peer's outbox is held up, the heartbeat goes out of band, on a connection of its own.
func (s *Set) Ping() {
	for rank, p := range s.All() {
		if rank == s.cfg.Rank {
			continue
		}
		heldUp := p.Outbox.Heartbeat(p.offsets())
		if heldUp && !s.cfg.Client {
			s.cfg.SendOutOfBand(p.Entry, p.allStreams() != nil)
		}
	}
	for _, p := range s.allClients() {
		p.Outbox.Heartbeat(p.offsets())
	}
}

// offsets returns what each link's receipt confirms. Only TCP links count their bytes.
func (p *Peer) offsets() []uint64 {
	streams := p.allStreams()
	offsets := make([]uint64, max(1, len(streams)))
	for i, t := range streams {
		offsets[i] = t.Received()
	}
	return offsets
}

// HeardOutOfBand takes such a heartbeat from a rank. It may have waited long to be accepted,
// so it keeps the rank from being accused, but does not show when the rank was alive.
func (s *Set) HeardOutOfBand(rank int) { s.Get(rank).heardOutOfBand.Store(true) }

// Contact is another rank that has a link, or is about to get one.
type Contact struct {
	Rank        int
	Incarnation uint64
	// Heard says that the main link has brought bytes since the last beat, whatever the lanes have.
	Heard bool
	// Silence counts the beats in a row that have found no bytes, on the link for which that is most.
	// It stops at unsureBeats while the fault may be this rank's.
	Silence int
	// PathWorks says that no network is to blame for its silence: its link is within the
	// host, or its host takes connections that it does not answer.
	PathWorks bool
	// OutOfBand says that a heartbeat has come that way since the last beat.
	OutOfBand bool
}

// unsureBeats is too little silence to accuse a rank, and too much to vouch for it.
const unsureBeats = 3

// addSilence adds a beat to a silence.
func addSilence(beats int, unsure bool) int {
	if unsure && beats >= unsureBeats {
		return beats
	}
	return beats + 1
}

// Beat is called on the reader, ten times in each heartbeat time, so silence counts only
// while this rank reads. It tries new connections for the TCP links that are silent.
func (s *Set) Beat() (contacts []Contact) {
	s.beatClients()
	for rank, p := range s.All() {
		if state := p.State(); state == Idle || state == Closed || rank == s.cfg.Rank {
			continue
		}
		// A rank that cannot dial for its own lack of descriptors may be the cause of the silence.
		unsure := s.cfg.Short(rank) && (p.State() == Connecting || p.allStreams() != nil)
		p.silence = addSilence(p.silence, unsure)
		lanes, excused := 0, p.heardOutOfBand.Swap(false)
		for _, r := range p.receivers {
			silence := &p.silence // the main links take over from each other
			if r.lane {
				silence = &r.silence
				r.silence = addSilence(r.silence, unsure)
			}
			if r.heard {
				r.heard, *silence = false, 0
			} else if excused {
				*silence = min(*silence, unsureBeats)
			}
			lanes = max(lanes, r.silence)
			if t := r.stream; t != nil {
				t.act(t.dialler.Beat())
			}
		}
		local := p.State() == Up && p.allStreams() == nil
		contacts = append(contacts, Contact{
			Rank: rank, Incarnation: p.Incarnation, Heard: p.silence == 0, Silence: max(p.silence, lanes),
			PathWorks: local || s.cfg.Unanswered(rank), OutOfBand: excused,
		})
	}
	return contacts
}
