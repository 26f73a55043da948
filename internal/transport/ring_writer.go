package transport

import (
	"sync/atomic"
	"unsafe"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/race"
)

const (
	// streamChunk cuts a long Write, so that the reader copies while the writer does.
	streamChunk = 32<<10 - lengthSize
	// rewindFrom is the least Write that is worth a look at what the reader has freed.
	rewindFrom = 192 << 10
	// Length words are zeroed zeroStep bytes at a time, once fewer than zeroAhead are
	// left, so that most chunks need no preparation.
	zeroAhead, zeroStep = 128, 512
	// fetchAhead is how far before its use the writer asks for a cache line.
	fetchAhead = 1024
)

// RingWriter is the sending half of a Ring, in which bytes can be built in place.
// One goroutine at a time uses it, in this order: Fits or MakeRoom, Reserve, Commit,
// Signal. The steps are separate so that the compiler inlines them.
type RingWriter struct {
	direction
	limit    uint64 // chunks, and the length word after them, must end before it
	zeroed   uint64 // every possible length word from pos to here is zero; at most limit
	prepared uint64 // a chunk that ends before it needs no wrap and no zeroing
	fence    atomic.Uint32
}

// Fits says whether n bytes can be reserved with no preparation.
func (w *RingWriter) Fits(n int) bool { return w.pos+chunkSize(n) < w.prepared }

// MakeRoom prepares for n bytes to be reserved. It returns false if the ring has
// no room for them in one piece.
func (w *RingWriter) MakeRoom(n int) bool {
	size := chunkSize(n)
	if w.pos+size >= w.limit || size > w.untilWrap() {
		if n > w.maxChunk() || !w.hasRoom(size) {
			return false
		}
		if size > w.untilWrap() {
			w.wrap()
		}
	}
	next := w.pos + size
	w.zeroLength(next)
	if w.zeroed <= next+zeroAhead && size < zeroStep {
		w.zeroMore()
	}
	w.notePrepared()
	return true
}

// Prepare may follow Commit. It does the zeroing that the next small chunk would else wait
// for, and returns where that will lie if it has n bytes.
func (w *RingWriter) Prepare(n int) cpu.Lines {
	if w.pos+2*zeroAhead >= w.prepared {
		w.zeroMore()
		w.notePrepared()
	}
	return cpu.LinesAt(w.at(w.pos), lengthSize+n)
}

func (w *RingWriter) notePrepared() {
	w.prepared = min(max(w.zeroed, zeroAhead)-zeroAhead, w.pos+w.untilWrap())
}

// Reserve returns the address of the next n bytes.
func (w *RingWriter) Reserve(n int) unsafe.Pointer {
	chunk := w.at(w.pos)
	w.pos += chunkSize(n)
	return unsafe.Add(chunk, lengthSize)
}

// Commit publishes the n bytes at the address that Reserve returned.
// With endLine, the next chunk starts a new cache line if one is ready.
func (w *RingWriter) Commit(reserved unsafe.Pointer, n int, endLine bool) {
	length := uint64(n)
	if endLine && nextLine(w.pos) < w.prepared {
		w.pos, length = nextLine(w.pos), length|lineMark
	}
	race.Release()
	cpu.WordAt(unsafe.Add(reserved, -lengthSize)).Store(length)
}

// Attended is a cheap test that Signal may have something to do.
func (w *RingWriter) Attended() bool { return w.attention.Load() != uint32(Polling) }

// Signal rings the bell if published bytes need it. Between Commit and Signal comes
// a fence, such as cpu.Mutex.UnlockWithFence on the writers' lock, so that
// either the reader sees the bytes or Signal sees that it attends. It is safe
// without that lock, and after the ring has closed.
func (w *RingWriter) Signal(need Attention) {
	if w.attention.Load() >= uint32(need) {
		w.wakeReader()
	}
}

//go:noinline
func (w *RingWriter) wakeReader() {
	was := w.attention.Swap(uint32(Polling))
	if was != uint32(Polling) {
		w.ring.bell.ring()
	}
}

// maxChunk is small enough that a ring whose reader has caught up takes one,
// whatever a wrap wastes and the reader has not published.
func (w *RingWriter) maxChunk() int { return len(w.data)/4 - lengthSize }

// hasRoom says whether the reader has left room for a chunk, after a wrap if it
// needs one. A position that the peer made up can cost only that peer's own bytes.
func (w *RingWriter) hasRoom(size uint64) bool {
	w.limit = min(w.freed.Load(), w.pos) + w.mask + 1
	if size > w.untilWrap() {
		size += w.untilWrap()
	}
	return w.pos+size < w.limit
}

// zeroLength clears the length word that will follow the next chunk.
func (w *RingWriter) zeroLength(next uint64) {
	if next >= w.zeroed {
		*(*uint64)(w.at(next)) = 0
		w.zeroed = next + chunkAlign
	}
}

// zeroMore clears length words ahead of their use, if the reader has passed them.
func (w *RingWriter) zeroMore() {
	if w.zeroed+zeroStep > w.limit || w.zeroed&w.mask+zeroStep > w.mask+1 {
		return
	}
	chunks := (*[zeroStep / chunkAlign][chunkAlign / 8]uint64)(w.at(w.zeroed))
	for i := 0; i < len(chunks); i += 4 {
		chunks[i][0], chunks[i+1][0], chunks[i+2][0], chunks[i+3][0] = 0, 0, 0, 0
	}
	w.zeroed += zeroStep
	cpu.LinesAt(w.at(w.zeroed+fetchAhead), zeroStep).PrefetchForWrite()
}

// wrap sends the reader to the start of the data.
func (w *RingWriter) wrap() {
	start := w.pos + w.untilWrap()
	w.zeroLength(start)
	cpu.WordAt(w.at(w.pos)).Store(wrapMark)
	w.pos = start
}

// rewind wraps early if the next n bytes fit in what the reader has left behind.
// Large writes then keep to the start of the ring, which stays in the caches.
func (w *RingWriter) rewind(n uint64) {
	w.hasRoom(0)
	if w.pos+w.untilWrap()+n+n/64 < w.limit {
		w.wrap()
	}
}

// Write implements Link.
func (r *Ring) Write(pieces [][]byte, need Attention) (n int, _ error) {
	w, total := &r.out, 0
	for _, p := range pieces {
		total += len(p)
	}
	if total >= rewindFrom {
		w.rewind(uint64(total))
	}
	var piece []byte
	for n < total {
		size := min(total-n, streamChunk, w.maxChunk())
		if !w.MakeRoom(size) {
			break
		}
		reserved := w.Reserve(size)
		for rest := unsafe.Slice((*byte)(reserved), size); len(rest) > 0; {
			if len(piece) == 0 {
				piece, pieces = pieces[0], pieces[1:]
			}
			k := copy(rest, piece)
			rest, piece = rest[k:], piece[k:]
		}
		w.Commit(reserved, size, false)
		w.fence.Add(1)
		w.Signal(need)
		n += size
	}
	return n, nil
}

// Room implements Link.
func (r *Ring) Room(wake bool) bool {
	w, starved := &r.out, uint32(0)
	if wake {
		starved = 1
	}
	if w.starved.Load() != starved {
		w.starved.Store(starved)
	}
	if w.hasRoom(chunkSize(min(streamChunk, w.maxChunk()))) {
		return true
	}
	if wake {
		w.wakeReader() // it may have slept through bytes that nobody waited for
	}
	return false
}
