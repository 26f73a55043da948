package segment

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"sync"
	"unsafe"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/host"
)

// A Table holds one rank's own segments. Slots are reused; keys and memory never are.
type Table struct {
	slots
	rank   int32
	room   *host.Mappings
	faults Faults
	freed  freed

	mu      sync.Mutex
	used    int   // slots ever used
	vacant  []int // those of them that are free
	exposed map[exposure]*Segment
	closed  bool
}

// exposure is what makes two calls of Expose the same.
type exposure struct {
	first    *byte
	size     int
	readOnly bool
}

// NewTable returns an empty table for a rank.
func NewTable(rank int, room *host.Mappings, faults Faults) *Table {
	return &Table{rank: int32(rank), room: room, faults: faults, exposed: map[exposure]*Segment{}}
}

// SetRank sets the rank that Join has settled. It writes only if that differs: such a
// process has no segment yet, while any other may be reading the field now.
func (t *Table) SetRank(rank int) {
	if t.rank != int32(rank) {
		t.rank = int32(rank)
	}
}

// Alloc makes a segment of zeros, whose pages cost nothing until touched.
func (t *Table) Alloc(size int, readOnly bool) (*Segment, error) {
	if size < 0 {
		return nil, fmt.Errorf("%w: a segment of %d bytes", errs.ErrInvalid, size)
	}
	if size > MaxSize {
		return nil, fmt.Errorf("%w for %d bytes: a segment holds at most %d", errs.ErrNoMemory, size, MaxSize)
	}
	b, err := allocate(size, readOnly, t.room, t.faults)
	if err != nil {
		return nil, err
	}
	s := t.describe(b.mem[headerSize:], readOnly)
	s.backing, s.freed, s.Unpinner = b, &t.freed, s.Unpin
	b.liveWord().Store(s.whole.Key)
	if b.file != nil {
		s.whole.Tag |= tagShared
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.publishLocked(s); err != nil {
		b.unmap()
		return nil, err
	}
	return s, nil
}

// Expose makes a segment of buf. Exposing it again returns the same
// segment, which then needs one more Free.
func (t *Table) Expose(buf []byte, readOnly bool) (*Segment, error) {
	key := exposure{unsafe.SliceData(buf), len(buf), readOnly}
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.exposed[key]; s != nil {
		s.holds++
		return s, nil
	}
	s := t.describe(buf, readOnly)
	if err := t.publishLocked(s); err != nil {
		return nil, err
	}
	t.exposed[key] = s
	return s, nil
}

// Lend makes a read-only segment of buf that no other call shares.
func (t *Table) Lend(buf []byte) (*Segment, error) {
	s := t.describe(buf, true)
	t.mu.Lock()
	defer t.mu.Unlock()
	return s, t.publishLocked(s)
}

// Locate returns a reference to buf, if it lies in a segment that peers can map.
func (t *Table) Locate(buf []byte) (Ref, bool) {
	all := t.all()
	for i := range all {
		if s := all[i].Load(); s != nil && s.whole.Shared() {
			if off := address(buf) - address(s.data); fits(uint64(off), uint64(len(buf)), s.whole.Len) {
				return s.whole.Slice(int(off), len(buf)), true
			}
		}
	}
	return Ref{}, false
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

func (t *Table) describe(data []byte, readOnly bool) *Segment {
	var key [8]byte
	_, _ = rand.Read(key[:]) // never fails
	whole := Ref{Key: binary.LittleEndian.Uint64(key[:]) | 1, Len: uint64(len(data)), Home: Home{Rank: t.rank}}
	if readOnly {
		whole.Tag = tagReadOnly
	}
	return &Segment{whole: whole, data: data[:len(data):len(data)], holds: 1}
}

// publishLocked is the last step of set-up: only now can a Ref find s.
func (t *Table) publishLocked(s *Segment) error {
	if t.closed {
		return errs.ErrClosed
	}
	return t.faults.Do(StepPublish, func() error {
		slot := t.used
		switch n := len(t.vacant); {
		case n > 0:
			slot, t.vacant = t.vacant[n-1], t.vacant[:n-1]
		case slot == MaxSegments:
			return fmt.Errorf("%w: this rank has %d segments, the limit; free some", errs.ErrNoMemory, MaxSegments)
		default:
			t.used++
		}
		s.whole.Tag |= uint32(slot)
		t.replace(slot, s)
		return nil
	})
}

// Free undoes one Alloc or Expose, and reports whether that ended the
// segment. It waits for nothing: the last Unpin gives the memory back.
func (t *Table) Free(s *Segment) (ended bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.holds == 0 {
		return false, fmt.Errorf("%w: segment %d has already been freed", errs.ErrStaleReference, s.whole.Slot())
	}
	s.holds--
	if s.holds > 0 || t.closed {
		return false, nil
	}
	if key := (exposure{unsafe.SliceData(s.data), len(s.data), s.whole.ReadOnly()}); t.exposed[key] == s {
		delete(t.exposed, key)
	}
	t.replace(s.whole.Slot(), nil)
	t.vacant = append(t.vacant, s.whole.Slot())
	return true, nil
}

// Pin finds r's segment and pins it. The caller must Unpin unless it fails.
func (t *Table) Pin(r Ref, access Access) (*Segment, []byte, error) {
	s := t.Find(r)
	if s == nil || r.Rank != t.rank {
		return nil, nil, r.Stale()
	}
	mem, err := s.Pin(r, access)
	return s, mem, err
}

// Close ends every segment. A Free that is still owed then does nothing, so
// that a deferred one may follow Close.
func (t *Table) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	clear(t.exposed)
	t.clear()
}
