package segment

import (
	"context"

	"github.com/activemsg/activemsg/internal/gather"
)

// From 1 MiB on, Go's copy on amd64 uses stores that bypass the cache. That
// costs a third of the speed while both sides would fit in the cache, and
// nearly doubles it once they would not.
const (
	cachedPiece   = 512 << 10
	cachedUpTo    = 16 << 20
	streamedPiece = 4 << 20 // a copy can be neither cancelled nor preempted
)

// Copy is copy for slices of one length, in the pieces that are fastest. It
// stops between two of them if ctx ends.
func Copy(ctx context.Context, dst, src []byte) error {
	piece := cachedPiece
	switch {
	case len(src) <= piece:
	case address(dst)-address(src) < uintptr(len(src)): // an early piece would overwrite a later one's source
		piece = len(src)
	case len(src) > cachedUpTo:
		piece = streamedPiece
	}
	for len(src) > piece {
		copy(dst, src[:piece])
		dst, src = dst[piece:], src[piece:]
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	copy(dst, src)
	return nil
}

// A Walker is a gather.Walker over the bytes that a Layout picks from its Ref's memory.
type Walker struct {
	Cursor
	mem, piece []byte
}

// Walk returns a walker at the first byte. mem is what Pin gave for the layout's Ref.
func (l *Layout) Walk(mem []byte) Walker { return Walker{Cursor: l.Cursor(), mem: mem} }

// Peek implements gather.Walker.
func (w *Walker) Peek() []byte {
	if len(w.piece) == 0 {
		p := w.Next(MaxSize)
		w.piece = w.mem[p.Offset:][:p.Len]
	}
	return w.piece
}

// Skip implements gather.Walker.
func (w *Walker) Skip(n int) { w.piece = w.piece[n:] }

// Move copies between the layout, whose Ref's memory is mem, and local memory of
// the same length: into the layout if access is Write. It stops early if ctx ends.
func (l *Layout) Move(ctx context.Context, mem []byte, local *gather.Cursor, access Access) error {
	c := l.Cursor()
	for checked := local.Len(); local.Len() > 0; {
		dst := local.Peek()
		p := c.Next(len(dst))
		local.Skip(p.Len)
		src := mem[p.Offset:][:p.Len]
		dst = dst[:p.Len]
		if access == Write {
			dst, src = src, dst
		}
		if p.Len <= cachedPiece {
			copy(dst, src)
		} else if err := Copy(ctx, dst, src); err != nil {
			return err
		}
		if checked-local.Len() > streamedPiece && local.Len() > 0 {
			checked = local.Len()
			if ctx.Err() != nil {
				return ctx.Err()
			}
		}
	}
	return nil
}
