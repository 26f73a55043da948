// Package completion keeps the operations whose end somebody wants to hear of.
// It does no I/O and reads no clock.
//
// An operation has up to two stages: local (its buffers are free again) and
// remote (its target is done with it). Only an ID travels, and an ID names a
// slot and its generation, so a late or forged answer reaches nobody.
package completion

import "sync"

// ID names an operation. It is never 0.
type ID uint64

const indexBits = 28

// Stage is a set of an operation's stages.
type Stage uint8

// The stages. Remote is never reported before Local.
const (
	Local Stage = 1 << iota
	Remote
)

// Result is how a stage ended.
type Result struct {
	Err error
	// Data is the target's reply. An observer may keep it only if Release is set,
	// and then until it calls that.
	Data    []byte
	Release func()
}

// An Observer hears of a stage's end at once, under the table's lock. It must
// be quick, and call nothing of the table but Tell.
type Observer interface{ Complete(Result) }

// Watcher asks to hear once of one stage: by Observer, or else by Callback.
type Watcher struct {
	Stage    Stage
	Observer Observer
	Callback func(error)
}

// Config is what a Table needs. The functions are called under its lock.
type Config struct {
	// Peers is the number of peers to expect. The table grows for later ones.
	Peers int
	// SoftLimit is the number of operations with one peer at which it is Congested.
	SoftLimit int
	// Defer arranges for a callback to run later.
	Defer func(callback func(error), err error)
	// Eased is called when a peer stops being congested, or has no operation left.
	Eased func()
}

// Table holds pending operations in slots, which it reuses. It is safe for
// concurrent use.
type Table struct {
	cfg Config

	mu      sync.Mutex
	slots   []slot
	free    int32 // one more than the index of the first free slot, or 0
	used    int
	pending []int32 // by peer
}

type slot struct {
	id       ID
	peer     int
	next     int32 // of a free slot: what Table.free becomes when it is taken
	open     Stage // none: the slot is free
	answered bool  // the remote stage has ended, with early, and waits for the local one
	early    Result
	watchers []Watcher
}

// NewTable returns an empty table.
func NewTable(cfg Config) *Table { return &Table{cfg: cfg, pending: make([]int32, cfg.Peers)} }

// Begin records an operation with a peer. It copies the watchers.
func (t *Table) Begin(peer int, stages Stage, watchers ...Watcher) ID {
	t.mu.Lock()
	if t.free == 0 || peer >= len(t.pending) {
		t.grow(peer)
	}
	s := &t.slots[t.free-1]
	t.free, s.peer, s.open = s.next, peer, stages
	for i := range watchers { //nolint:staticcheck // Most operations have one, for which a bulk copy costs more.
		s.watchers = append(s.watchers, watchers[i])
	}
	t.used++
	t.pending[peer]++
	id := s.id
	t.mu.Unlock()
	return id
}

// grow makes sure that there is a free slot, and a count for peer.
func (t *Table) grow(peer int) {
	if t.free == 0 {
		t.slots = append(t.slots, slot{id: ID(len(t.slots)) + 1})
		t.free = int32(len(t.slots))
	}
	for peer >= len(t.pending) {
		t.pending = append(t.pending, 0)
	}
}

func (t *Table) find(id ID) *slot {
	if i := uint64(id&(1<<indexBits-1)) - 1; i < uint64(len(t.slots)) && t.slots[i].id == id && t.slots[i].open != 0 {
		return &t.slots[i]
	}
	return nil
}

// Local ends the local stage. An error ends the remote stage too.
func (t *Table) Local(id ID, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.find(id)
	if s == nil {
		return
	}
	t.end(s, Local, &Result{Err: err})
	if err != nil {
		t.end(s, Remote, &Result{Err: err})
	} else if s.answered {
		t.end(s, Remote, &s.early)
	}
}

// Remote ends the remote stage with peer's answer. It returns false if no
// operation waits for that.
func (t *Table) Remote(peer int, id ID, r Result) bool {
	t.mu.Lock()
	s := t.find(id)
	awaited := s != nil && s.peer == peer && t.answer(s, &r)
	t.mu.Unlock()
	return awaited
}

func (t *Table) answer(s *slot, r *Result) bool {
	switch {
	case s.open&Remote == 0 || s.answered:
		return false
	case s.open == Remote:
		t.tell(s.watchers, Remote, r)
		t.recycle(s)
	default:
		if r.Release == nil {
			r.Data, r.Release = append([]byte(nil), r.Data...), func() {}
		}
		s.answered, s.early = true, *r
	}
	return true
}

// FailPeer ends the remote stage of every operation with peer. Local stages
// are left to whoever holds the buffers.
func (t *Table) FailPeer(peer int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := 0; i < len(t.slots) && t.pendingLocked(peer) > 0; i++ {
		if t.slots[i].peer == peer {
			t.answer(&t.slots[i], &Result{Err: err})
		}
	}
}

// Abandon forgets an operation, and tells no watcher. It returns false if the
// operation had already ended.
func (t *Table) Abandon(id ID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.find(id)
	if s != nil {
		t.recycle(s)
	}
	return s != nil
}

// Tell reports every stage to watchers of an operation that never needed a slot.
// It takes no lock, so an observer may call it.
func (t *Table) Tell(err error, watchers ...Watcher) {
	t.tell(watchers, Local, &Result{Err: err})
	t.tell(watchers, Remote, &Result{Err: err})
}

func (t *Table) end(s *slot, stage Stage, r *Result) {
	if s.open&stage == 0 {
		return
	}
	t.tell(s.watchers, stage, r)
	s.open &^= stage
	if s.open == 0 {
		t.recycle(s)
	}
}

func (t *Table) tell(watchers []Watcher, stage Stage, r *Result) {
	for i := range watchers {
		switch w := &watchers[i]; {
		case w.Stage != stage:
		case w.Observer != nil:
			w.Observer.Complete(Result{r.Err, r.Data, r.Release}) // copying *r whole stalls the processor
		case w.Callback != nil:
			t.cfg.Defer(w.Callback, r.Err)
		}
	}
}

func (t *Table) recycle(s *slot) {
	for i := len(s.watchers) - 1; i >= 0; i-- {
		s.watchers[i] = Watcher{}
	}
	s.watchers, s.open = s.watchers[:0], 0
	if s.answered {
		s.answered, s.early = false, Result{}
	}
	s.next, t.free = t.free, int32(s.id&(1<<indexBits-1))
	t.used--
	s.id += 1 << indexBits
	t.pending[s.peer]--
	if left := int(t.pending[s.peer]); left == 0 || left == t.cfg.SoftLimit-1 {
		t.cfg.Eased()
	}
}

// Awaits says whether an operation waits for an answer from peer.
func (t *Table) Awaits(peer int, id ID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.find(id)
	return s != nil && s.peer == peer && s.open&Remote != 0
}

// Pending returns the number of operations with peer.
func (t *Table) Pending(peer int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pendingLocked(peer)
}

func (t *Table) pendingLocked(peer int) int {
	if peer >= len(t.pending) {
		return 0
	}
	return int(t.pending[peer])
}

// Len returns the number of operations with all peers.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.used
}

// Congested says whether peer has reached the soft limit. Begin works all the same.
func (t *Table) Congested(peer int) bool { return t.Pending(peer) >= t.cfg.SoftLimit }
