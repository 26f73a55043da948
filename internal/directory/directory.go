// Package directory says who is in the job: each rank's incarnation, address and
// state. It is the one place where a death is recorded. It does no I/O.
package directory

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/activemsg/activemsg/internal/byrank"
	"github.com/activemsg/activemsg/internal/errs"
)

// FirstIncarnation is that of every rank with which a job forms.
const FirstIncarnation = 1

// Directory holds an entry for each rank. It only grows, and is safe for
// concurrent use.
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
	down    atomic.Pointer[errs.PeerError]
	ctx     context.Context
	cancel  context.CancelCauseFunc
}

// New returns the directory of a job that forms with size ranks.
func New(size int) *Directory {
	d := new(Directory)
	for range size {
		d.Add(FirstIncarnation)
	}
	return d
}

// Add gives the next rank to a process, and returns its entry.
func (d *Directory) Add(incarnation uint64) *Entry {
	d.growing.Lock()
	defer d.growing.Unlock()
	e := &Entry{Rank: d.Size(), Incarnation: incarnation}
	e.ctx, e.cancel = context.WithCancelCause(context.Background())
	d.entries.Set(e.Rank, e)
	d.size.Add(1)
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
func (e *Entry) Address() []byte {
	if address := e.address.Load(); address != nil {
		return *address
	}
	return nil
}

// SetAddress records where the process listens.
func (e *Entry) SetAddress(address []byte) { e.address.Store(&address) }

// MarkDown records that the process is gone for good. It returns false if that
// was known, in which case the first cause stands.
func (e *Entry) MarkDown(cause error) bool {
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
