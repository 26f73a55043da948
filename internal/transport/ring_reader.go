package transport

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/race"
)

// RingReader is the receiving half of a Ring. One goroutine at a time uses it.
type RingReader struct {
	direction
	rest      []byte // of a chunk that was read in part
	published uint64 // the last value of freed
	looks     int    // more that Read takes for a first chunk
	waited    bool   // the last look found nothing
	ended     error  // what the bell said; it is reported once the ring is empty
}

// smallChunk is the most that a chunk of the least size holds.
const smallChunk = chunkAlign - lengthSize

// Read implements Link.
func (r *Ring) Read(p []byte) (n int, err error) {
	in := &r.in
	if len(in.rest) > 0 {
		n = copy(p, in.rest)
		in.rest = in.rest[n:]
		in.free()
	}
	for looks := in.looks; n < len(p); looks = 0 {
		at := in.at(in.pos)
		word := (*atomic.Uint64)(at).Load()
		if word == 0 && looks > 0 && n == 0 {
			in.looks, in.waited = 0, true
			for ; word == 0 && looks > 0; looks-- {
				cpu.Pause() // unbroken loads slow the writer's store, and add a tenth to a message's latency
				word = (*atomic.Uint64)(at).Load()
			}
		}
		length := word &^ lineMark
		if length-1 < smallChunk && len(p)-n >= smallChunk {
			// A copy of fixed size needs no call, and the excess is harmless. It gains an
			// eighth in the rate of 8-byte messages.
			to, from := (*[smallChunk]byte)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(p)), n)), (*[smallChunk]byte)(unsafe.Add(at, lengthSize))
			*(*[16]byte)(to[:]), *(*[8]byte)(to[16:]) = [16]byte(from[:]), [8]byte(from[16:])
			n += int(length)
			in.pos += chunkAlign
			if word == length && !in.waited {
				continue // a burst is freed once, after the loop
			}
		} else if word == 0 {
			break
		} else if length-1 < in.untilWrap()-lengthSize {
			chunk := unsafe.Slice((*byte)(unsafe.Add(at, lengthSize)), length)
			copied := copy(p[n:], chunk)
			n += copied
			in.pos += chunkSize(len(chunk))
			if copied < len(chunk) {
				in.rest = chunk[copied:]
			}
		} else if word == wrapMark && in.pos&in.mask != 0 {
			in.pos += in.untilWrap()
			continue
		} else {
			return 0, fmt.Errorf("%w: a chunk of %d bytes at offset %d of the ring", errs.ErrCorrupt, length, in.pos&in.mask)
		}
		if word != length {
			in.pos = nextLine(in.pos)
		}
		in.free()
		if in.waited {
			break // looking for a second chunk would delay the first by a cache miss
		}
	}
	in.free()
	in.waited = n == 0
	if in.waited {
		return 0, in.ended
	}
	race.Acquire()
	return n, nil
}

// free gives the writer back what has been read, an eighth of the ring at a time.
func (r *RingReader) free() {
	if r.pos-r.published > r.mask/8 {
		r.publishFreed()
	}
}

func (r *RingReader) publishFreed() {
	if len(r.rest) > 0 {
		return // the last chunk is still in use
	}
	r.published = r.pos
	r.freed.Store(r.pos)
	if r.starved.Load() != 0 {
		r.starved.Store(0)
		r.ring.bell.ring()
	}
}

// Pending says, cheaply, whether Read has something to return.
func (r *RingReader) Pending() bool {
	length := (*atomic.Uint64)(r.at(r.pos)) // 0 until the next chunk is published
	if len(r.rest) > 0 || r.ended != nil || length.Load() != 0 {
		return true
	}
	r.waited = true
	return false
}

// Watch has the next Read that finds nothing look so many times more. Its caller is then
// ready for the bytes before they come, which takes a twentieth off their latency.
func (r *RingReader) Watch(looks int) { r.looks = looks }

// Attend sets which bytes ring the bell. Bytes that came before it do not, so
// the reader asks Pending afterwards.
func (r *RingReader) Attend(a Attention) {
	if r.attention.Load() != uint32(a) {
		r.attention.Store(uint32(a))
	}
}
