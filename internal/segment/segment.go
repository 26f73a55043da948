// Package segment is the memory that ranks reach into: a rank's own segments,
// its mappings of its peers', the references that name them, and the copies
// and atomics on them. It sends nothing.
package segment

import (
	"errors"
	"math"
	"os"
	"runtime"
	mapped "sync/atomic"

	"go.uber.org/atomic"
)

// Limits.
const (
	MaxSegments = 1 << 20                   // live segments of one rank
	MaxSize     = min(1<<46, math.MaxInt/2) // bytes in one segment
)

// Access says what a pin is for.
type Access bool

// The owner's own writes count as Read: read-only binds only its peers.
const (
	Read  Access = false
	Write Access = true
)

// A Segment is an allocation, an exposed slice, or a mapping of a peer's
// allocation.
//
// Its data lasts from Pin to Unpin. retire refuses new pins, and whoever drops
// the last one gives the memory back: that is the only place where it happens,
// however the accesses ended. Unless the memory is an exposed slice, zeros then take
// its place, so a short access can do without a pin: see Recent.Peek.
type Segment struct {
	// Unpinner is an allocation's Unpin, bound once so that passing it on is free.
	Unpinner func()

	whole   Ref
	data    []byte
	live    *mapped.Uint64 // a mapping's view of the owner's header; nil at the owner
	backing backing        // zero for an exposed slice
	freed   *freed         // where its addresses go, if the program has seen them
	holds   int            // calls of Alloc or Expose not yet freed; guarded by the Table

	state    atomic.Int64 // pins*onePin + retired
	released atomic.Bool
	viewed   atomic.Bool                             // the program has a slice of this mapping
	latch    atomic.Pointer[Latch]                   // that Hold was given
	recent   atomic.Pointer[atomic.Pointer[Segment]] // its place in a Recent
}

const (
	retired = 1
	onePin  = 2
)

// Ref returns a reference to the whole segment.
func (s *Segment) Ref() Ref { return s.whole }

// Bytes returns the owner's view, which stays harmless after Free.
func (s *Segment) Bytes() []byte { return s.data }

// Exposed reports whether the memory is a slice of the program's.
func (s *Segment) Exposed() bool { return s.backing.mem == nil }

// Unshared says why peers cannot map the segment, or nil if they can.
func (s *Segment) Unshared() error {
	if s.Exposed() {
		return errors.New("it is an exposed slice; use Alloc for memory that peers can map")
	}
	return s.backing.unshared
}

// Share returns what a peer needs to map the segment, for the caller to close.
// It takes no pin, which would keep the data readable after Free.
func (s *Segment) Share() (*os.File, error) {
	if err := s.Unshared(); err != nil {
		return nil, err
	}
	file, err := s.backing.copyFile()
	if err != nil && s.Retired() {
		return nil, s.whole.Stale()
	}
	return file, err
}

// Pin checks r against s and returns its bytes, which are valid until Unpin.
// After an error nothing is pinned.
func (s *Segment) Pin(r Ref, access Access) ([]byte, error) {
	switch {
	case r.Key != s.whole.Key:
	case s.tryPin(r, access):
		return s.data[r.Off : r.Off+r.Len : r.Off+r.Len], nil
	case s.Retired():
	case r.Tag&tagBadSlice != 0 || !fits(r.Off, r.Len, s.whole.Len):
		return nil, r.fault()
	case access == Write && s.whole.ReadOnly():
		return nil, r.Unwritable()
	}
	return nil, r.Stale()
}

// tryPin is Pin for a Ref with the right key, without the reason for a refusal.
func (s *Segment) tryPin(r Ref, access Access) bool {
	if !s.allows(r, access) {
		return false
	}
	state := s.state.Add(onePin)
	if state&retired != 0 || s.live != nil && s.live.Load() != r.Key {
		s.Unpin()
		return false
	}
	return true
}

func (s *Segment) allows(r Ref, access Access) bool {
	return r.Tag&tagBadSlice == 0 && fits(r.Off, r.Len, s.whole.Len) && (access == Read || s.whole.Tag&tagReadOnly == 0)
}

// View says that the program will keep a slice of a pinned segment.
func (s *Segment) View() { s.viewed.Store(true) }

// Unpin ends one access.
func (s *Segment) Unpin() {
	state := s.state.Sub(onePin)
	if state == retired {
		s.release()
	}
}

// Retired reports whether the segment has been freed or dropped.
func (s *Segment) Retired() bool { return s.state.Load()&retired != 0 }

// Pins returns the number of accesses under way.
func (s *Segment) Pins() int { return int(s.state.Load() / onePin) }

// retire is called once, by whoever took s out of its table. Peers learn first:
// one that asks for a segment that is Retired will not be told to unmap it.
func (s *Segment) retire() {
	if s.live == nil && !s.Exposed() {
		s.backing.liveWord().Store(0)
	}
	state := s.state.Add(retired)
	if state == retired {
		s.release()
	}
}

// release can be reached twice, since a refused Pin counts for a moment.
func (s *Segment) release() {
	if s.released.Swap(true) || s.Exposed() {
		return
	}
	if place := s.recent.Load(); place != nil {
		place.CompareAndSwap(s, nil)
	}
	s.awaitHolder()
	if s.live != nil && !s.viewed.Load() {
		s.backing.replaceWithZeros(new(freed))
		runtime.AddCleanup(s, func(b backing) { b.unmap() }, backing{mem: s.backing.mem}) // after the last Peek
	} else {
		s.backing.replaceWithZeros(s.freed)
	}
}
