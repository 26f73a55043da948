package gex

import (
	"fmt"
	"math/bits"

	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/segment"
)

// A Ref names a range of a segment on any rank. It is 32 bytes with no pointer, so
// it can travel in a header or a collective. Every use checks its bounds, and
// that its segment still lives. The zero Ref names nothing.
type Ref struct{ inner segment.Ref }

// Rank returns the segment's owner.
func (r Ref) Rank() int { return int(r.inner.Rank) }

// Len returns the length of the range, in bytes.
func (r Ref) Len() int { return int(r.inner.Len) }

// Slice returns the n bytes of r that start at offset. If they do not fit, every
// use of the result fails with ErrOutOfRange.
func (r Ref) Slice(offset, n int) Ref { return Ref{r.inner.Slice(offset, n)} }

// String describes the range.
func (r Ref) String() string { return r.inner.String() }

// A Region is bytes of one Ref that need not be adjacent. Mistakes in it are
// reported when it is used.
type Region struct{ layout segment.Layout }

// A Piece is a range within a Ref. Its fields are:
//
//	Offset int // bytes from the start of the Ref
//	Len    int // in bytes
type Piece = segment.Piece

// All returns all of r as a Region.
func (r Ref) All() Region { return Region{segment.Whole(r.inner)} }

// List returns the pieces of r, in the order given. It keeps the slice, which
// counts among an operation's buffers. Where the pieces of a put overlap, any of
// them may land last.
func (r Ref) List(pieces []Piece) Region {
	return Region{segment.Layout{Ref: r.inner, Pieces: pieces}}
}

// Strided returns count blocks of r, each of block bytes. The first is at the
// start of r, and each starts stride bytes after the last; stride >= block.
func (r Ref) Strided(block, stride, count int) Region {
	return Region{segment.Layout{Ref: r.inner, Block: block, Stride: stride, Count: count}}
}

// Buffers is local memory that need not be contiguous. Mistakes in it are
// reported when it is used.
type Buffers struct {
	cursor gather.Cursor
	fault  error
}

// List returns the slices, in order. It keeps the list, which counts among an
// operation's buffers.
func List(slices ...[]byte) Buffers { return Buffers{cursor: gather.List(slices)} }

// Strided is [Ref.Strided] for a local slice.
func Strided(buf []byte, block, stride, count int) Buffers {
	if block < 0 || count < 0 || count > 1 && stride < block {
		return Buffers{fault: fmt.Errorf("%w: %d local blocks of %d bytes, %d apart: none may be negative, and blocks may not overlap", ErrInvalid, count, block, stride)}
	}
	if high, last := bits.Mul64(uint64(count-1), uint64(stride)); count > 0 && (high != 0 || block > len(buf) || last > uint64(len(buf)-block)) {
		return Buffers{fault: fmt.Errorf("%w: %d blocks of %d bytes, %d apart, do not fit in a slice of %d", ErrOutOfRange, count, block, stride, len(buf))}
	}
	return Buffers{cursor: gather.Strided(buf, block, stride, count)}
}

func whole(b []byte) Buffers { return Buffers{cursor: gather.Slice(b)} }
