package segment

import (
	"fmt"
	"math/bits"

	"github.com/activemsg/activemsg/internal/errs"
)

// A Piece is Len bytes, Offset bytes from the start of a Ref.
type Piece struct{ Offset, Len int }

// A Layout picks bytes out of one Ref, in an order: Count blocks of Block
// bytes that start Stride bytes apart or, if Pieces is not empty, those.
type Layout struct {
	Ref                  Ref
	Block, Stride, Count int
	Pieces               []Piece
}

// Whole picks all of r.
func Whole(r Ref) Layout { return Layout{Ref: r, Block: int(r.Len), Stride: int(r.Len), Count: 1} }

// Check returns the number of bytes picked, or why they do not all lie in the Ref.
func (l *Layout) Check() (total int, err error) {
	if err := l.Ref.Check(); err != nil {
		return 0, err
	}
	if len(l.Pieces) > 0 {
		return l.checkPieces()
	}
	if l.Block < 0 || l.Count < 0 || l.Count > 1 && l.Stride < l.Block {
		return 0, fmt.Errorf("%w: %d blocks of %d bytes, %d apart: none may be negative, and blocks may not overlap",
			errs.ErrInvalid, l.Count, l.Block, l.Stride)
	}
	if l.Count == 0 {
		return 0, nil
	}
	if high, last := bits.Mul64(uint64(l.Count-1), uint64(l.Stride)); high != 0 || !fits(last, uint64(l.Block), l.Ref.Len) {
		return 0, fmt.Errorf("%w: %d blocks of %d bytes, %d apart, do not fit in %v", errs.ErrOutOfRange, l.Count, l.Block, l.Stride, l.Ref)
	}
	return l.Count * l.Block, nil
}

func (l *Layout) checkPieces() (total int, err error) {
	for i, p := range l.Pieces {
		if !fits(uint64(p.Offset), uint64(p.Len), l.Ref.Len) {
			return 0, fmt.Errorf("%w: piece %d, of %d bytes at offset %d, does not fit in %v", errs.ErrOutOfRange, i, p.Len, p.Offset, l.Ref)
		}
		total += p.Len
		if total > MaxSize {
			return 0, fmt.Errorf("%w: the pieces add up to more than %d bytes", errs.ErrOutOfRange, MaxSize)
		}
	}
	return total, nil
}

// A Cursor walks a checked Layout, and can cut it at any byte.
type Cursor struct {
	block, stride, count int
	pieces               []Piece
	index, within        int // the next byte: its block or piece, and its place there
}

// Cursor returns a cursor at the layout's first byte.
func (l *Layout) Cursor() Cursor {
	switch {
	case len(l.Pieces) > 0:
		return Cursor{pieces: l.Pieces, count: len(l.Pieces)}
	case l.Block == 0:
		return Cursor{}
	case l.Block == l.Stride:
		return Cursor{block: l.Block * l.Count, count: 1}
	}
	return Cursor{block: l.Block, stride: l.Stride, count: l.Count}
}

// Next passes over the next run of up to limit adjacent bytes, and returns
// it. The run is empty only at the end, or if limit is 0.
func (c *Cursor) Next(limit int) Piece {
	for c.index < c.count {
		p := Piece{c.index * c.stride, c.block}
		if c.pieces != nil {
			p = c.pieces[c.index]
		}
		p.Offset, p.Len = p.Offset+c.within, p.Len-c.within
		if p.Len > limit {
			c.within += limit
			return Piece{p.Offset, limit}
		}
		c.index, c.within = c.index+1, 0
		if p.Len > 0 {
			return p
		}
	}
	return Piece{}
}

// Skip passes over n bytes, which must be there.
func (c *Cursor) Skip(n int) {
	if c.pieces == nil && n > 0 {
		n += c.within
		c.index, c.within = c.index+n/c.block, n%c.block
		return
	}
	for n > 0 && c.index < c.count {
		n -= c.Next(n).Len
	}
}
