package transport

import (
	"encoding/binary"
	"unsafe"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/race"
)

const (
	// streamChunk cuts a long Write, so that the reader copies while the writer does.
	streamChunk = 32<<10 - lengthSize
	// rewindFrom is the least Write that is worth a look at the reader's head.
	rewindFrom = 192 << 10
	// zeroAhead keeps the zeroing of length words off the path of small messages.
	zeroAhead, zeroStep = 128, 256
	// fetchAhead is how far before its use the writer asks for a cache line.
	fetchAhead = 1024
)

// maxChunk is small enough that a ring whose reader has caught up takes one,
// whatever a wrap wastes and the reader has not published.
func (r *Ring) maxChunk() int { return len(r.out.data)/4 - lengthSize }

// Reserve returns the space for the next n bytes, or nil if there is none in
// one piece. Commit publishes them.
func (r *Ring) Reserve(n int) []byte {
	out := &r.out
	offset, size := out.pos&out.mask, chunkSize(n)
	if out.pos+size >= r.limit || offset+size > out.mask+1 {
		if n > r.maxChunk() || !r.fits(size) {
			return nil
		}
		if offset+size > out.mask+1 {
			r.publish(wrapMark, out.mask+1-offset)
			offset = 0
		}
	}
	return out.data[offset+lengthSize:][:n]
}

// fits says whether a chunk fits, after a wrap if it needs one. A head that
// the peer made up can cost only that peer's own bytes.
func (r *Ring) fits(size uint64) bool {
	out := &r.out
	r.limit = min(out.head.Load(), out.pos) + out.mask + 1
	if left := out.mask + 1 - out.pos&out.mask; size > left {
		size += left
	}
	return out.pos+size < r.limit
}

// Commit publishes the n bytes that Reserve returned. Signal follows it.
func (r *Ring) Commit(n int) {
	race.Release()
	r.publish(uint64(n), chunkSize(n))
	if r.zeroed < r.out.pos+zeroAhead {
		r.zero()
	}
}

// CommitLone is Commit for bytes that the reader is waiting for, or soon will be.
func (r *Ring) CommitLone(n int) {
	size := nextLine(r.out.pos+chunkSize(n)) - r.out.pos
	if r.out.pos+size >= r.limit {
		r.Commit(n)
		return
	}
	race.Release()
	r.publish(uint64(n)|loneMark, size)
	if r.zeroed < r.out.pos+zeroAhead {
		r.zero()
	}
}

// Signal rings the bell if published bytes need it. Between the two comes an
// atomic read-modify-write, such as the release of the writers' lock, so that
// either the reader sees the bytes or Signal sees that it attends. It is safe
// without that lock, and after the ring has closed.
func (r *Ring) Signal(need Attention) {
	if r.out.attention.Load() >= uint32(need) {
		r.wakeReader()
	}
}

// Put is Reserve and Commit for a word, a header padded to words, and
// a payload, size bytes in all. It fails unless nothing is in the way.
func (r *Ring) Put(size int, word uint64, header, payload []byte) bool {
	out := &r.out
	next := out.pos + chunkSize(size)
	if next >= r.zeroed || (next-1)^out.pos > out.mask {
		return false
	}
	chunk := out.at(out.pos)
	binary.LittleEndian.PutUint64((*[8]byte)(unsafe.Add(chunk, lengthSize))[:], word)
	if len(header) == 8 {
		*(*[8]byte)(unsafe.Add(chunk, lengthSize+8)) = [8]byte(header)
	} else {
		copy(unsafe.Slice((*byte)(unsafe.Add(chunk, lengthSize+8)), len(header)), header)
	}
	if len(payload) > 0 {
		copy(unsafe.Slice((*byte)(unsafe.Add(chunk, lengthSize+8+(len(header)+7)&^7)), len(payload)), payload)
	}
	race.Release()
	cpu.WordAt(chunk).Store(uint64(size))
	if out.pos = next; r.zeroed < next+zeroAhead {
		r.zero()
	}
	return true
}

// HasSlot says whether PutSlot may be called.
func (r *Ring) HasSlot() bool { return r.out.pos+zeroAhead < r.zeroed }

// MakeSlots is HasSlot that tries harder.
func (r *Ring) MakeSlots() bool {
	r.zero()
	return r.HasSlot()
}

// PutSlot publishes a chunk of the least size: the first n bytes of three words.
func (r *Ring) PutSlot(n int, a, b, c uint64) {
	slot := (*[chunkAlign]byte)(r.out.at(r.out.pos))
	binary.LittleEndian.PutUint64(slot[8:], a)
	binary.LittleEndian.PutUint64(slot[16:], b)
	binary.LittleEndian.PutUint64(slot[24:], c)
	race.Release()
	cpu.WordAt(unsafe.Pointer(slot)).Store(uint64(n))
	r.out.pos += chunkAlign
}

// PutLoneSlot is to PutSlot as CommitLone is to Commit.
func (r *Ring) PutLoneSlot(n int, a, b, c uint64) {
	r.PutSlot(n|loneMark, a, b, c)
	r.out.pos = nextLine(r.out.pos)
}

// zero clears length words ahead of their use, if the reader has passed them.
func (r *Ring) zero() {
	if r.zeroed+zeroStep > r.limit {
		return
	}
	for pos := r.zeroed; pos < r.zeroed+zeroStep; pos += chunkAlign {
		*(*uint64)(r.out.at(pos)) = 0
	}
	r.zeroed += zeroStep
	cpu.PrefetchForWrite(r.out.at(r.zeroed + fetchAhead))
}

func (r *Ring) publish(length, size uint64) {
	out := &r.out
	next := out.pos + size
	if next >= r.zeroed {
		*(*uint64)(out.at(next)) = 0
		r.zeroed = next + chunkAlign
	}
	cpu.WordAt(out.at(out.pos)).Store(length)
	out.pos = next
}

//go:noinline
func (r *Ring) wakeReader() {
	if r.out.attention.Swap(uint32(Polling)) != uint32(Polling) {
		r.bell.ring()
	}
}

// Write implements Link.
func (r *Ring) Write(pieces [][]byte, need Attention) (n int, _ error) {
	total := 0
	for _, p := range pieces {
		total += len(p)
	}
	if total >= rewindFrom {
		r.rewind(uint64(total))
	}
	var piece []byte
	for n < total {
		chunk := r.Reserve(min(total-n, streamChunk, r.maxChunk()))
		if chunk == nil {
			break
		}
		for rest := chunk; len(rest) > 0; {
			if len(piece) == 0 {
				piece, pieces = pieces[0], pieces[1:]
			}
			k := copy(rest, piece)
			rest, piece = rest[k:], piece[k:]
		}
		r.Commit(len(chunk))
		r.fence.Add(1)
		r.Signal(need)
		n += len(chunk)
	}
	return n, nil
}

// rewind wraps early if the next n bytes fit in what the reader has left behind.
// Large writes then keep to the start of the ring, which stays in the caches.
func (r *Ring) rewind(n uint64) {
	out := &r.out
	r.fits(0)
	if skipped := out.mask + 1 - out.pos&out.mask; out.pos+skipped+n+n/64 < r.limit {
		r.publish(wrapMark, skipped)
	}
}

// Room implements Link.
func (r *Ring) Room(wake bool) bool {
	starved := uint32(0)
	if wake {
		starved = 1
	}
	if r.out.starved.Load() != starved {
		r.out.starved.Store(starved)
	}
	if r.fits(chunkSize(min(streamChunk, r.maxChunk()))) {
		return true
	}
	if wake {
		r.wakeReader() // it may have slept through bytes that nobody waited for
	}
	return false
}
