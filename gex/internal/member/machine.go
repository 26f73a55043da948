// Package member keeps track of who is still in the job. It decides when a silent peer
// is dead, spreads the news of every death over a small overlay, and lets survivors agree
// on who is left. In an open job it has the members agree on each view.
//
// A verdict is final and is spread to all, so a wrong one becomes true: the rank that it
// names is shut out. That is what lets the agreement be simple.
//
// All of this is a Machine, which has no I/O, clock or goroutine. A Layer runs one for an engine.
package member

import (
	"cmp"
	"time"

	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/directory"
)

// Network is all that a Machine can do or see. No method waits, or calls the Machine.
type Network interface {
	// Now returns the time on a clock that goes on while the process is paused.
	Now() time.Duration
	// After has f called later, as one of the Machine's events.
	After(d time.Duration, f func())
	// Send queues a record for rank, dialling if need be. It drops one for a rank that is down.
	Send(rank int, record []byte)
	// Link says whether rank has ever had a link, and whether that can bring bytes now.
	Link(rank int) (ever, up bool)
	// Fail gives rank up for good, if it is not down yet.
	Fail(rank int, err error)
	// Check tries a new connection to rank for up to limit, and then has done called as an event.
	Check(rank int, limit time.Duration, done func(Finding))
}

// A Finding is what a new connection to a rank has shown.
type Finding uint8

// The findings.
const (
	Silent  Finding = iota // nothing
	Alive                  // it answers
	Hostile                // it answers, and has given the asker up
	Gone                   // its process has ended
)

// A Fate is what is known of a rank.
type Fate uint8

// The fates. Those up to Vanished travel in news.
const (
	alive    Fate = iota
	Exited        // its process has ended or said that it leaves, and it had not gone on without this rank
	Broken        // its link ended or could not be made; it may yet be found to have exited
	Rejected      // it was declared dead, or has ended at an unknown time
	Vanished      // its process had ended when it was first dialled
	Accuser       // it has declared this rank dead
	Finished      // it closed after the whole job had quiesced, which is no news
)

// The protocol's times, in beats. A beat is a tenth of the heartbeat time.
const (
	beatsPerHeartbeat = 10
	// From askBeats of silence on, third ranks are asked at each beat. Each tries for checkBeats.
	askBeats, checkBeats = 7, 2
	// A peer may have been silent for a beat when an outage begins, and a new connection
	// may take two more once it ends.
	verdictBeats = beatsPerHeartbeat + 3
	// A quarrel is settled later, so that a verdict by either of the two has spread by then.
	quarrelBeats = verdictBeats + 3
	// A rank that ends within freshBeats of being heard cannot have gone on without its
	// listener: see exit.go. holdBeats and inTouchBeats make that so.
	freshBeats, holdBeats, inTouchBeats = 4, 5, 9
)

// A Machine is one rank's view of the job. Its methods are its events, which come one at a time.
type Machine struct {
	rank, size  int
	incarnation uint64
	open        *views // nil in a fixed job
	beat        time.Duration
	network     Network
	timed       bool // a call of followUp is due

	fates      map[int]Fate // has an entry for each rank that is down
	spreadAs   map[int]Fate // what the neighbours have been told of each
	news       [][]byte     // every record spread so far, but those about ranks that a view has dropped
	neighbours []int        // the ranks to which this one forwards news
	leaving    map[int]bool // ranks reported to have exited, whose link may still deliver records

	contacts  []peer.Contact // at the last beat, by rank
	suspects  map[int]*suspect
	askers    map[int][]int // for each rank that this one is checking, those who want to know
	withdrawn bool          // this rank has declared itself dead
	evidence

	agreements map[agreementID]*agreement
	undecided  []*agreement      // those that this rank has entered
	rounds     map[uint64]uint32 // per team, the agreements whose outcome was accepted
}

// NewMachine returns the machine of a rank that has just met the others.
func NewMachine(rank, size int, heartbeat time.Duration, network Network) *Machine {
	return &Machine{
		rank: rank, size: size, incarnation: directory.FirstIncarnation, beat: heartbeat / beatsPerHeartbeat, network: network,
		fates: map[int]Fate{}, spreadAs: map[int]Fate{}, leaving: map[int]bool{},
		suspects: map[int]*suspect{}, askers: map[int][]int{},
		evidence:   evidence{heardAfter: map[int]time.Duration{}, outOfBand: map[int]time.Duration{}, checking: map[int]bool{}},
		agreements: map[agreementID]*agreement{}, rounds: map[uint64]uint32{},
	}
}

// Start dials this rank's neighbours in the overlay, and returns them.
func (m *Machine) Start() []int {
	m.lastBeat = m.network.Now()
	m.followUp()
	return m.neighbours
}

func (m *Machine) isDown(rank int) bool { return m.fates[rank] != alive }

// incarnationOf returns that of a rank's process, or 0 if the view has none.
func (m *Machine) incarnationOf(rank int) uint64 {
	if m.open == nil {
		return directory.FirstIncarnation
	}
	return m.open.incarnations[rank]
}

// yields says whether this rank goes if it has a quarrel with another. The younger one does, so
// that a newcomer costs no member, and of two that are as old the higher.
func (m *Machine) yields(other int) bool {
	return cmp.Or(cmp.Compare(m.incarnation, m.incarnationOf(other)), cmp.Compare(m.rank, other)) > 0
}

// after is Network.After for an event that concerns a rank, and lapses if a view drops that.
func (m *Machine) after(d time.Duration, rank int, f func()) {
	incarnation := m.incarnationOf(rank)
	m.network.After(d, func() { m.About(rank, incarnation, f) })
}

// check is Network.Check, which lapses likewise.
func (m *Machine) check(rank int, limit time.Duration, done func(Finding)) {
	incarnation := m.incarnationOf(rank)
	m.network.Check(rank, limit, func(finding Finding) { m.About(rank, incarnation, func() { done(finding) }) })
}
