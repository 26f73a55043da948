// Package directory says who is in the job: each rank's incarnation, address and
// state. It is the one place where a death is recorded. It does no I/O.
package directory

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/activemsg/activemsg/internal/byrank"
	"github.com/activemsg/activemsg/internal/errs"
)

// FirstIncarnation is that of every rank with which a job forms.
const FirstIncarnation = 1

// Directory holds an entry for each rank. It only grows, and is safe for
// concurrent use. In an open job a rank's entry gives way to that of its next incarnation.
type Directory struct {
	entries byrank.Table[Entry]
	size    atomic.Int64
	growing sync.Mutex
}

// Entry is one incarnation of a rank: one process, from its joining to its end.
type Entry struct {
	Rank        int
	Incarnation uint64

	address atomic.Pointer[[]byte]
	name    atomic.Pointer[string]
	down    atomic.Pointer[errs.PeerError]
	leaving atomic.Bool
	ctx     context.Context
	cancel  context.CancelCauseFunc
}

// New returns the directory of a job that forms with size ranks.
func New(size int) *Directory {
	d := new(Directory)
	for rank := range size {
		d.Put(rank, FirstIncarnation, nil)
	}
	return d
}

// Put gives a rank to a process, in place of any that had it. The ranks that this skips
// become vacant.
func (d *Directory) Put(rank int, incarnation uint64, address []byte) *Entry {
	d.growing.Lock()
	defer d.growing.Unlock()
	for skipped := d.Size(); skipped < rank; skipped++ {
		d.entries.Set(skipped, vacant(skipped))
	}
	e := NewEntry(rank, incarnation)
	e.SetAddress(address)
	d.entries.Set(rank, e)
	d.size.Store(int64(max(d.Size(), rank+1)))
	return e
}

// Load replaces all entries by those of a view. It is for a process that has just been admitted.
func (d *Directory) Load(v View) {
	for rank := range max(d.Size(), v.Size) {
		d.entries.Set(rank, vacant(rank))
	}
	d.size.Store(int64(v.Size))
	for _, m := range v.Members {
		d.Put(m.Rank, m.Incarnation, m.Address).leaving.Store(m.Leaving)
	}
}

// NewEntry returns an entry that is in no directory, as a client's is.
func NewEntry(rank int, incarnation uint64) *Entry {
	e := &Entry{Rank: rank, Incarnation: incarnation}
	e.SetAddress(nil)
	e.ctx, e.cancel = context.WithCancelCause(context.Background())
	return e
}

// ErrVacant is the cause with which a rank that no process has is down.
var ErrVacant = errors.New("no member has this rank now")

func vacant(rank int) *Entry {
	e := NewEntry(rank, 0)
	e.MarkDown(ErrVacant)
	return e
}

// Size returns the number of ranks, living or not.
func (d *Directory) Size() int { return int(d.size.Load()) }

// Get returns a rank's entry, or nil if the job has no such rank.
func (d *Directory) Get(rank int) *Entry { return d.entries.Get(rank) }

// Check returns an error unless the job has the rank.
func (d *Directory) Check(rank int) error {
	if d.Get(rank) == nil {
		return fmt.Errorf("%w %d: this job has ranks 0 to %d", errs.ErrUnknownRank, rank, d.Size()-1)
	}
	return nil
}

// Address returns where the process listens, as package mesh encodes it. It is
// nil until the ranks have met.
func (e *Entry) Address() []byte { return *e.address.Load() }

// SetAddress records where the process listens.
func (e *Entry) SetAddress(address []byte) { e.address.Store(&address) }

// SetName says who the process is, where its rank does not: every worker is rank 1, and
// every member is rank 0 to its clients. The error of its end then has the name.
func (e *Entry) SetName(name string) { e.name.Store(&name) }

// MarkDown records that the process is gone for good. It returns false if that
// was known, in which case the first cause stands.
func (e *Entry) MarkDown(cause error) bool {
	if name := e.name.Load(); name != nil {
		cause = fmt.Errorf("%w (%s)", cause, *name)
	}
	down := &errs.PeerError{Rank: e.Rank, Err: cause}
	first := e.down.CompareAndSwap(nil, down)
	if first {
		e.cancel(down)
	}
	return first
}

// Down returns why the process is gone, or nil if it is not.
func (e *Entry) Down() *errs.PeerError { return e.down.Load() }

// Context returns a context that ends when the process is marked down.
func (e *Entry) Context() context.Context { return e.ctx }

// MarkLeaving records that the process takes no new work.
func (e *Entry) MarkLeaving() { e.leaving.Store(true) }

var errLeaving = fmt.Errorf("it has %w, and only finishes what it had accepted", errs.ErrDeparted)

// Leaving returns the error of new work for a process that is leaving, or else nil.
func (e *Entry) Leaving() error {
	if !e.leaving.Load() {
		return nil
	}
	return &errs.PeerError{Rank: e.Rank, Err: errLeaving}
}
