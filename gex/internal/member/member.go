// Package member keeps track of who is still in the job. It sends heartbeats,
// declares silent peers dead, spreads the news of every death over a small
// overlay, and lets survivors agree on who is left.
//
// A verdict is final and is spread to all, so a wrong one becomes true: the
// rank that it names is shut out. That is what lets the agreement be simple.
package member

import (
	"context"
	"sync"
	"time"
)

// Network is what a Member needs of its rank. Only Gone may wait.
type Network interface {
	// Send queues a record for rank, dialling if need be. It drops one for a
	// rank that is down.
	Send(rank int, record []byte)
	// Contacts visits each living peer that has a link or a pending dial, and
	// says whether any bytes have come from it since the last visit.
	Contacts(visit func(rank int, heard bool))
	// Linked says whether a link to rank has been made.
	Linked(rank int) bool
	// Fail gives rank up for good, if it is not down yet.
	Fail(rank int, err error)
	// Gone asks rank's host whether the process has exited. It is false if ctx
	// ends with no answer.
	Gone(ctx context.Context, rank int) bool
}

// A Fate is what is known of a rank.
type Fate uint8

// The fates. Only an Exited rank is sure not to go on by itself.
const (
	alive    Fate = iota
	Exited        // its process has ended, or it said that it leaves
	Broken        // its link ended or could not be made; it may yet be found to have exited
	Rejected      // it was declared dead, for silence or for bad bytes
	Accuser       // it has declared this rank dead
	Finished      // it closed after the whole job had quiesced, which is no news
)

// A Member is one rank's view of the job. All its state belongs to one
// goroutine, to which the exported methods post their work.
type Member struct {
	rank, size int
	heartbeat  time.Duration
	network    Network

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	running sync.WaitGroup
	wake    chan struct{}
	mu      sync.Mutex
	inbox   []func()

	fates              map[int]Fate // has an entry for each rank that is down
	news               [][]byte     // every record spread so far
	neighbours         []int        // the ranks to which this one forwards news
	leaving            map[int]bool // ranks reported to have exited, whose link may still deliver records
	misses             map[int]int  // beats since each contact was heard
	lastBeat           time.Time
	maybeExpelledUntil time.Time // set after a pause, during which the job may have declared this rank dead
	expelled           bool      // a peer has declared this rank dead
	agreements         map[agreementID]*agreement
	rounds             map[uint64]uint32 // per team, the agreements whose outcome was returned
}

// New returns a Member that holds what it is told until Start.
func New(rank, size int, heartbeat time.Duration, network Network) *Member {
	m := &Member{
		rank: rank, size: size, heartbeat: heartbeat, network: network,
		wake:       make(chan struct{}, 1),
		fates:      map[int]Fate{},
		leaving:    map[int]bool{},
		misses:     map[int]int{},
		agreements: map[agreementID]*agreement{},
		rounds:     map[uint64]uint32{},
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Start dials this rank's neighbours in the overlay, and returns them.
func (m *Member) Start() []int {
	m.repairOverlay()
	neighbours := m.neighbours
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() == nil {
		m.running.Go(m.run)
	}
	return neighbours
}

// Close stops the Member. It must not be called from a method of the Network.
func (m *Member) Close() {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	m.running.Wait()
}

// post queues work for the Member's goroutine. After Close, it drops the work.
func (m *Member) post(work func()) {
	m.mu.Lock()
	if m.ctx.Err() == nil {
		m.inbox = append(m.inbox, work)
	}
	m.mu.Unlock()
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

func (m *Member) run() {
	m.lastBeat = time.Now()
	timer := time.NewTimer(m.heartbeat / beatsPerHeartbeat)
	defer timer.Stop()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-timer.C:
			m.beat()
			timer.Reset(m.heartbeat / beatsPerHeartbeat)
		case <-m.wake:
			m.mu.Lock()
			inbox := m.inbox
			m.inbox = nil
			m.mu.Unlock()
			for _, work := range inbox {
				work()
			}
		}
	}
}

func (m *Member) isDown(rank int) bool { return m.fates[rank] != alive }
