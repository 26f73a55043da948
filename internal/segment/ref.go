package segment

import (
	"encoding/binary"
	"fmt"

	"github.com/activemsg/activemsg/internal/errs"
)

// RefSize is the size of a Ref, in memory and on the wire.
const RefSize = 32

// The bits of Ref.Tag above the slot. The first two only save a peer from
// asking: the owner trusts neither.
const (
	tagShared   = 1 << 31 // peers on the host can map the segment
	tagReadOnly = 1 << 30
	tagBadSlice = 1 << 29 // Off and Len are the arguments of a Slice that did not fit
)

// A Ref names a range of a segment anywhere in the job. It holds no address.
// The zero Ref is stale.
type Ref struct {
	Key      uint64 // the segment's generation: random, and never zero
	Off, Len uint64
	Home
}

// Home says where a segment is listed. It is a struct of its own because the
// compiler keeps no value of more than four fields in registers.
type Home struct {
	Rank int32
	Tag  uint32 // the slot in the owner's table, and the tag bits
}

// Slot returns the segment's place in its owner's table.
func (r Ref) Slot() int { return int(r.Tag % MaxSegments) }

// Shared reports whether peers on the owner's host can map the segment.
func (r Ref) Shared() bool { return r.Tag&tagShared != 0 }

// ReadOnly reports whether only the owner may write the segment.
func (r Ref) ReadOnly() bool { return r.Tag&tagReadOnly != 0 }

// Slice returns the n bytes of r that start at off. If they do not fit, the
// result fails every use with errs.ErrOutOfRange.
func (r Ref) Slice(off, n int) Ref {
	switch {
	case r.Tag&tagBadSlice != 0:
	case fits(uint64(off), uint64(n), r.Len) && off|n >= 0:
		r.Off, r.Len = r.Off+uint64(off), uint64(n)
	default:
		r.Off, r.Len, r.Tag = uint64(off), uint64(n), r.Tag|tagBadSlice
	}
	return r
}

// Check finds the faults that show without asking the owner.
func (r Ref) Check() error {
	if r.Key != 0 && r.Tag&tagBadSlice == 0 && fits(r.Off, r.Len, MaxSize) {
		return nil
	}
	return r.fault()
}

func (r Ref) fault() error {
	switch {
	case r.Key == 0:
		return fmt.Errorf("%w: the zero Ref names no segment; get one from the owner's Segment.Ref", errs.ErrStaleReference)
	case r.Tag&tagBadSlice != 0:
		return fmt.Errorf("%w: %d bytes at offset %d do not fit the reference to segment %d of rank %d; Ref.Len gives its size in bytes",
			errs.ErrOutOfRange, int64(r.Len), int64(r.Off), r.Slot(), r.Rank)
	}
	return r.OutOfRange()
}

// Stale is the error for a Ref whose segment is gone, or never was.
func (r Ref) Stale() error {
	return fmt.Errorf("%w: %v: the segment was freed, or never existed", errs.ErrStaleReference, r)
}

// OutOfRange is the error for a Ref that passes the end of its segment.
func (r Ref) OutOfRange() error {
	return fmt.Errorf("%w: %v: past the end of the segment", errs.ErrOutOfRange, r)
}

// Unwritable is the error for a peer's write to a read-only segment.
func (r Ref) Unwritable() error {
	return fmt.Errorf("%w: %v: only its owner may write it", errs.ErrReadOnly, r)
}

// Misaligned is the error for an atomic at an address that its width does not divide.
func (r Ref) Misaligned() error {
	return fmt.Errorf("%w: %v: an atomic's address must be a multiple of its size", errs.ErrMisaligned, r)
}

// String leaves the key out, so that a log grants no access.
func (r Ref) String() string {
	return fmt.Sprintf("%d bytes at offset %d of segment %d of rank %d", r.Len, r.Off, r.Slot(), r.Rank)
}

// Append appends the RefSize bytes that stand for r on the wire.
func (r Ref) Append(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(b, r.Key)
	b = binary.LittleEndian.AppendUint64(b, r.Off)
	b = binary.LittleEndian.AppendUint64(b, r.Len)
	b = binary.LittleEndian.AppendUint32(b, uint32(r.Rank))
	return binary.LittleEndian.AppendUint32(b, r.Tag)
}

// DecodeRef undoes Append. Any bytes make a Ref: it is checked when used.
func DecodeRef(b [RefSize]byte) Ref {
	return Ref{
		Key:  binary.LittleEndian.Uint64(b[0:]),
		Off:  binary.LittleEndian.Uint64(b[8:]),
		Len:  binary.LittleEndian.Uint64(b[16:]),
		Home: Home{int32(binary.LittleEndian.Uint32(b[24:])), binary.LittleEndian.Uint32(b[28:])},
	}
}

// fits reports whether off+n <= size, without overflow.
func fits(off, n, size uint64) bool { return off <= size && n <= size-off }
