// Package gather walks local memory that need not be contiguous: one slice, a
// list of slices, or strided blocks.
package gather

// A Walker presents memory as a run of contiguous pieces.
type Walker interface {
	// Peek returns what is left of the current piece. It is empty only at the end.
	Peek() []byte
	// Skip passes over n bytes of the current piece.
	Skip(n int)
}

// Cursor is a Walker. A copy of a Cursor walks on its own.
type Cursor struct {
	piece []byte
	left  int

	list [][]byte // the pieces after this one, or:

	base          []byte // the memory from the next block on
	block, stride int
}

// Slice returns a cursor over b.
func Slice(b []byte) Cursor { return Cursor{piece: b, left: len(b)} }

// List returns a cursor over the pieces in order. It keeps the list.
func List(pieces [][]byte) Cursor {
	c := Cursor{list: pieces}
	for _, p := range pieces {
		c.left += len(p)
	}
	return c
}

// Strided returns a cursor over count blocks of base, each of block bytes and
// starting stride bytes after the last. The caller has checked that they fit.
func Strided(base []byte, block, stride, count int) Cursor {
	if block == stride || count <= 1 {
		return Slice(base[:block*count])
	}
	return Cursor{base: base, block: block, stride: stride, left: block * count}
}

// Len returns the number of bytes not yet passed over.
func (c *Cursor) Len() int { return c.left }

// Peek implements Walker.
func (c *Cursor) Peek() []byte {
	for len(c.piece) == 0 && c.left > 0 {
		if c.block == 0 {
			c.piece, c.list = c.list[0], c.list[1:]
		} else {
			c.piece, c.base = c.base[:c.block], c.base[min(c.stride, len(c.base)):]
		}
	}
	return c.piece
}

// Skip implements Walker.
func (c *Cursor) Skip(n int) {
	c.piece = c.piece[n:]
	c.left -= n
}

// Advance passes over n bytes, of any number of pieces.
func (c *Cursor) Advance(n int) {
	for n > 0 {
		k := min(n, len(c.Peek()))
		c.Skip(k)
		n -= k
	}
}

// CopyTo copies the cursor's next bytes to dst and returns how many.
func (c *Cursor) CopyTo(dst []byte) (n int) {
	for n < len(dst) && c.left > 0 {
		k := copy(dst[n:], c.Peek())
		c.Skip(k)
		n += k
	}
	return n
}

// Read copies w's next bytes to dst and returns how many.
func Read(w Walker, dst []byte) (n int) {
	for n < len(dst) {
		k := copy(dst[n:], w.Peek())
		if k == 0 {
			break
		}
		w.Skip(k)
		n += k
	}
	return n
}

// Write copies src into w's next bytes and returns how many fitted.
func Write(w Walker, src []byte) (n int) {
	for n < len(src) {
		k := copy(w.Peek(), src[n:])
		if k == 0 {
			break
		}
		w.Skip(k)
		n += k
	}
	return n
}
