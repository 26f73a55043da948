// Package collective runs teams and their collectives.
//
// Every collective starts with the opening exchange (opening.go), whose pattern
// is fixed for each team. It compares the members' calls and carries small data
// (mailbox.go is its quickest way). Only once it has shown that all members are
// in the same call does larger data move (transfer.go), as package schedule
// directs; otherwise they find out how they differ (explain.go). A collective
// that cannot finish breaks its team for good (failure.go), after a roll call
// that finds out who is missing (rollcall.go).
//
// A rank buffers little for collectives that it has not entered: no member can
// be more than one call ahead, so at most one record from each neighbour in the
// exchange.
//
// The goroutine that is in a collective is called the team's owner.
//
// Ranks are the team's unless a name or a comment says job rank. Lock order:
// Node.mu, then Team.mu. Neither is held across a Post, a Push or a Wait.
package collective

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/errs"
)

const (
	// maxEarly bounds the records held from one peer for teams that it has made
	// and this rank has not.
	maxEarly = 1024
	// maxFreed is how many freed teams are remembered, to drop their stragglers.
	maxFreed = 4096
)

// PeerStatus finds out what the ranks that are late for a collective are doing
// instead. Neither method waits.
type PeerStatus interface {
	// Ask requests the status of a job rank, for a later Describe.
	Ask(rank int)
	// Describe returns what is known of the ranks by now, which may be nothing.
	Describe(ranks []int) string
}

// A Node holds the teams of one rank.
type Node struct {
	PeerStatus PeerStatus // optional; set before the first collective

	net   Network
	log   *slog.Logger
	rank  atomic.Int64 // a process that has none gets it in Join
	epoch time.Time

	teams atomic.Pointer[[]*Team] // by id; replaced, never changed

	mu     sync.Mutex
	early  map[int][][]byte // records for teams that this rank has not made yet, by the sender's job rank
	freed  []freedTeam      // oldest first
	listed map[uint64]int   // how many teams each list of ranks has made
	closed bool
}

// A freedTeam is what is remembered of a team after Free: its id and the number of
// its last collective.
type freedTeam struct{ id, number uint64 }

// NewNode returns the node of a rank.
func NewNode(net Network, log *slog.Logger, rank int) *Node {
	n := &Node{
		net: net, log: log, epoch: time.Now(),
		early: map[int][][]byte{}, listed: map[uint64]int{},
	}
	n.rank.Store(int64(rank))
	n.teams.Store(new([]*Team))
	return n
}

func (n *Node) ownRank() int { return int(n.rank.Load()) }

// start takes the rank that Join has settled. A process that has joined a running job is in
// none of the teams that it has made before.
func (n *Node) start(rank int) {
	n.rank.Store(int64(rank))
	for _, t := range *n.teams.Load() {
		if n.net.Incarnation(rank) > t.latest {
			t.fail(1, errors.New("it was made before this process joined a running job; make it after Runtime.Regroup"))
		}
	}
}

func search(teams []*Team, id uint64) (int, bool) {
	return slices.BinarySearchFunc(teams, id, func(t *Team, id uint64) int { return cmp.Compare(t.id, id) })
}

// find returns the team with an id, or nil. It runs for every record, so unlike
// search it avoids a function call for each comparison.
func (n *Node) find(id uint64) *Team {
	teams := *n.teams.Load()
	for len(teams) > 4 {
		if mid := len(teams) / 2; teams[mid].id <= id {
			teams = teams[mid:]
		} else {
			teams = teams[:mid]
		}
	}
	for _, t := range teams {
		if t.id == id {
			return t
		}
	}
	return nil
}

// WorldID is the id of the team that a job starts with.
var WorldID = ID("world")

// ID derives a team's id from a purpose and from numbers that its members share.
func ID(purpose string, numbers ...uint64) uint64 {
	id := hashText(purpose)
	for _, x := range numbers {
		id = mix(id, x)
	}
	return id
}

// Listed makes a team of the given job ranks, without communication: the k-th
// team that each member makes from the same list is the same team.
func (n *Node) Listed(members []int) (*Team, error) {
	if err := n.checkMembers(members); err != nil {
		return nil, err
	}
	list, latest := ID("list"), uint64(0)
	for _, r := range members {
		incarnation := n.net.Incarnation(r)
		list, latest = mix(mix(list, uint64(r)), incarnation), max(latest, incarnation)
	}
	n.mu.Lock()
	n.listed[list]++
	k := n.listed[list]
	n.mu.Unlock()
	return n.add(mix(list, uint64(k)), "", members, latest)
}

func (n *Node) checkMembers(members []int) error {
	sorted := slices.Sorted(slices.Values(members))
	for i, r := range sorted {
		if r < 0 || r >= n.net.Size() {
			return fmt.Errorf("%w: a team cannot have rank %d in a job of %d", errs.ErrUnknownRank, r, n.net.Size())
		}
		if i > 0 && r == sorted[i-1] {
			return fmt.Errorf("%w: rank %d is listed twice for one team", errs.ErrInvalid, r)
		}
	}
	if !slices.Contains(members, n.ownRank()) {
		return fmt.Errorf("%w: rank %d is not among %s: only its members make a team", errs.ErrInvalid, n.ownRank(), errs.Ranks(members))
	}
	return nil
}

// NewTeam makes a team without communication. Its members, which are job ranks
// in the team's order, must agree on the list and on an id that no other team of
// theirs has had. Errors call it by name, or by its members if that is empty.
func (n *Node) NewTeam(id uint64, name string, members []int) (*Team, error) {
	if err := n.checkMembers(members); err != nil {
		return nil, err
	}
	var latest uint64
	for _, r := range members {
		latest = max(latest, n.net.Incarnation(r))
	}
	return n.add(id, name, members, latest)
}

// add is NewTeam for checked members, whose incarnations go up to latest.
func (n *Node) add(id uint64, name string, members []int, latest uint64) (*Team, error) {
	t := newTeam(n, id, name, slices.Clone(members), latest)
	n.mu.Lock()
	teams := *n.teams.Load()
	at, taken := search(teams, id)
	if n.closed || taken {
		n.mu.Unlock()
		if taken {
			return nil, fmt.Errorf("%w: team %x exists already", errs.ErrInvalid, id)
		}
		return nil, errs.ErrClosed
	}
	teams = slices.Insert(slices.Clone(teams), at, t)
	n.teams.Store(&teams)
	// These records only fill slots or note a failure, and post nothing.
	for from, records := range n.early {
		n.early[from] = slices.DeleteFunc(records, func(record []byte) bool {
			if header(record).team() != id {
				return false
			}
			if err := t.receive(from, record); err != nil {
				t.fail(1, &errs.PeerError{Rank: from, Err: err})
			}
			return true
		})
	}
	for _, rank := range t.members {
		if cause := t.gone(rank); cause != nil {
			t.lose(rank, cause, false)
		}
	}
	n.mu.Unlock()
	return t, nil
}

func (n *Node) forget(t *Team) {
	n.mu.Lock()
	defer n.mu.Unlock()
	teams := slices.DeleteFunc(slices.Clone(*n.teams.Load()), func(other *Team) bool { return other == t })
	n.teams.Store(&teams)
	n.freed = append(n.freed[max(0, len(n.freed)+1-maxFreed):], freedTeam{t.id, t.state().number()})
}

// Receive takes a record that a peer posted. It is quick and runs none of the
// program's code. An error means that the peer broke the protocol.
func (n *Node) Receive(from int, record []byte) error {
	if len(record) < headerSize || len(record) > MaxRecord {
		return corrupt("a record of impossible length")
	}
	h := header(record)
	t := n.find(h.team())
	if t == nil {
		var freed *freedTeam
		var err error
		t, freed, err = n.hold(from, h)
		if t == nil {
			if h.kind() == kindAsk {
				n.answer(from, h, nil, freed)
			}
			return err
		}
	}
	return t.receive(from, h)
}

// hold keeps a record for a team that does not exist yet, or returns the team if
// it has just been made.
func (n *Node) hold(from int, h header) (t *Team, freed *freedTeam, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	t = n.find(h.team())
	if t != nil {
		return t, nil, nil
	}
	if at := slices.IndexFunc(n.freed, func(f freedTeam) bool { return f.id == h.team() }); at >= 0 {
		freed = new(n.freed[at])
	}
	if freed != nil || h.kind() != kindOpening && h.kind() != kindBroken {
		return nil, freed, nil
	}
	if len(n.early[from]) >= maxEarly {
		return nil, nil, fmt.Errorf("%w: it is using over %d teams that rank %d has not made", errs.ErrMismatch, maxEarly, n.ownRank())
	}
	n.early[from] = append(n.early[from], slices.Clone(h))
	return nil, nil, nil
}

// PeerDown fails the collectives that need a job rank. If it left in good order,
// and after all that it posted, a collective that it had finished goes on.
func (n *Node) PeerDown(rank int, cause error, orderly bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, t := range *n.teams.Load() {
		if n.net.Incarnation(rank) <= t.latest {
			t.lose(rank, cause, orderly)
		}
	}
}

// dropEarly forgets what a rank's last incarnation has sent for teams that were never made.
func (n *Node) dropEarly(rank int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.early, rank)
}

// Close fails every collective, now and later, with cause.
func (n *Node) Close(cause error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	for _, t := range *n.teams.Load() {
		t.end(cause)
	}
}

// A Status says how far this rank has got in one team.
type Status struct {
	ID      uint64
	Name    string
	Members []int // job ranks; not to be changed
	// Number counts this rank's collectives on the team, from 1. The last was a
	// call of Op, which is still Running or has returned.
	Number  uint64
	Op      Op
	Running bool
	// Failure is why the team is broken, if it is.
	Failure error
}

// Snapshot returns the status of every team, without waiting for any.
func (n *Node) Snapshot() []Status {
	var all []Status
	for _, t := range *n.teams.Load() {
		p := t.state()
		s := Status{ID: t.id, Name: t.name, Members: t.members, Number: p.number(), Op: p.op(), Running: p.running()}
		if f := t.fault.Load(); f != nil {
			s.Failure = f.err
		}
		all = append(all, s)
	}
	return all
}
