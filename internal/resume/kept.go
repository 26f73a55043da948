package resume

import (
	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/fifo"
)

// Buffers are as large as the writes that fill them, within these bounds. So an idle
// stream keeps little, and a busy one reuses buffers that are still in the caches.
const smallestBlock, largestBlock = 1 << 10, 128 << 10

// keptBytes holds the bytes of a stream from offset start to end.
type keptBytes struct {
	buffers    *bytepool.Pool
	blocks     fifo.Queue[block]
	start, end uint64
}

type block struct {
	bytes  []byte
	buffer *bytepool.Buffer // nil if the bytes are borrowed
}

// add appends the first n bytes of the pieces. It copies so many pieces, and borrows the
// others unless they are small.
func (b *keptBytes) add(pieces [][]byte, copied, n int) {
	b.end += uint64(n)
	for i, piece := range pieces {
		piece = piece[:min(len(piece), n)]
		switch {
		case copied == len(pieces):
			b.append(piece, max(n, int(b.end-b.start)/4))
		case i < copied, len(piece) < smallestBlock:
			b.append(piece, len(piece)) // a borrowed block will follow
		default:
			b.blocks.Push(block{bytes: piece})
		}
		n -= len(piece)
	}
}

// append copies a piece. A new block gets about size bytes.
func (b *keptBytes) append(piece []byte, size int) {
	for len(piece) > 0 {
		last := b.room(size)
		used := len(last.bytes)
		copied := copy(last.bytes[used:cap(last.bytes)], piece)
		last.bytes, piece = last.bytes[:used+copied], piece[copied:]
	}
}

// room returns the last block, which is a new one if the old was full or borrowed.
func (b *keptBytes) room(size int) *block {
	if b.blocks.Len() > 0 {
		if last := b.blocks.At(b.blocks.Len() - 1); last.buffer != nil && len(last.bytes) < cap(last.bytes) {
			return last
		}
	}
	buffer := b.buffers.Get(min(max(size, smallestBlock), largestBlock))
	b.blocks.Push(block{buffer.Bytes[:0], buffer})
	return b.blocks.At(b.blocks.Len() - 1)
}

// copyBorrowed gives each borrowed block a buffer of its own.
func (b *keptBytes) copyBorrowed() {
	for i := range b.blocks.Len() {
		if kept := b.blocks.At(i); kept.buffer == nil {
			kept.buffer = b.buffers.Get(len(kept.bytes))
			copy(kept.buffer.Bytes, kept.bytes)
			kept.bytes = kept.buffer.Bytes
		}
	}
}

// discard forgets the bytes before an offset, though a buffer's only with its last.
func (b *keptBytes) discard(offset uint64) {
	for b.blocks.Len() > 0 && b.start < offset {
		first := b.blocks.At(0)
		if gone := offset - b.start; gone < uint64(len(first.bytes)) {
			if first.buffer == nil {
				first.bytes, b.start = first.bytes[gone:], offset
			}
			return
		}
		b.start += uint64(len(first.bytes))
		b.blocks.Pop().buffer.Free()
	}
}

// appendFrom appends the bytes from an offset on to a list of pieces.
func (b *keptBytes) appendFrom(pieces [][]byte, offset uint64) [][]byte {
	skip := int(offset - b.start)
	for i := range b.blocks.Len() {
		bytes := b.blocks.At(i).bytes
		if skip < len(bytes) {
			pieces = append(pieces, bytes[skip:])
		}
		skip = max(0, skip-len(bytes))
	}
	return pieces
}
