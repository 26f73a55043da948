package transport

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/race"
)

// A ring is a control block and then data: chunks, each a length word and its
// bytes, starting at a multiple of chunkAlign. Storing the length publishes the
// chunk, so a small message reaches the reader in one cache line. The writer
// zeroes the next length word before it does so; the reader writes no data.
const (
	controlSize = 4096
	lengthSize  = 8
	chunkAlign  = 32
	// loneMark, in a length: nothing is about to follow, and the next chunk starts
	// a cache line. So the writer has that line to itself until the reader wants it.
	loneMark = 1 << 62
	lineSize = 64
	wrapMark = 1 << 63 // as a length: the next chunk is at the start
)

// ringControl gives each word a cache line, and its prefetched neighbour.
type ringControl struct {
	head      atomic.Uint64 // all before it is read; the reader publishes it now and then
	_         [120]byte
	attention atomic.Uint32 // the reader's; the writer that rings the bell resets it
	_         [124]byte
	starved   atomic.Uint32 // the writer wants the bell rung when head moves
}

// lane is one direction of a Ring, as one side sees it. Positions only grow.
type lane struct {
	*ringControl
	data []byte
	mask uint64
	pos  uint64 // of the next chunk
	_    [64]byte
}

func newLane(memory []byte) lane {
	data := memory[controlSize:]
	return lane{ringControl: (*ringControl)(unsafe.Pointer(&memory[0])), data: data, mask: uint64(len(data) - 1)}
}

func (l *lane) at(pos uint64) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(unsafe.SliceData(l.data)), pos&l.mask)
}

func (l *lane) length(pos uint64) *atomic.Uint64 { return (*atomic.Uint64)(l.at(pos)) }

func chunkSize(n int) uint64 { return uint64(lengthSize+n+chunkAlign-1) &^ (chunkAlign - 1) }

func nextLine(pos uint64) uint64 { return (pos + lineSize - 1) &^ (lineSize - 1) }

// A bell wakes the other side of a Ring, and shows when that side is gone.
type bell interface {
	ring()
	// silence takes the rings so far, and returns io.EOF if the peer has closed.
	silence() error
	attach(set *Waitset, token int32) error
	CloseRead()
	CloseWrite()
}

// Ring is a Link through memory. Its writer can also build bytes in place.
type Ring struct {
	bell   bell
	unmap  func()
	halves atomic.Int32
	mail   Mailbox
	_      [64]byte

	// The reader's.
	readClosed bool
	rest       []byte // of a chunk that was read in part
	published  uint64 // the last value of in.head
	idle       bool   // the last Read found nothing
	ended      error  // what the bell said; reported when the ring is empty
	in         lane

	// The writer's.
	writeClosed bool
	fence       atomic.Uint32
	limit       uint64 // chunks, and the length word after them, must end before it
	zeroed      uint64 // every possible length word from out.pos to here is zero; at most limit
	out         lane
}

func newRing(in, out []byte, b bell, unmap func()) *Ring {
	r := &Ring{bell: b, unmap: unmap, in: newLane(in), out: newLane(out)}
	r.limit, r.zeroed = uint64(len(r.out.data)), uint64(len(r.out.data))
	r.halves.Store(2)
	r.mail.init(r)
	return r
}

// Read implements Link.
func (r *Ring) Read(p []byte) (n int, err error) {
	in := &r.in
	if len(r.rest) == 0 {
		if n = r.readSmall(p); n > 0 {
			race.Acquire()
			return n, nil
		}
	}
	for {
		if len(r.rest) == 0 {
			length := in.length(in.pos).Load()
			offset := in.pos & in.mask
			if length == 0 {
				break
			}
			if length == wrapMark && offset != 0 {
				in.pos += in.mask + 1 - offset
				continue
			}
			lone := length&loneMark != 0
			if length &^= loneMark; length == 0 || length > in.mask+1-offset-lengthSize {
				return 0, fmt.Errorf("%w: a chunk of %d bytes at offset %d of the ring", errs.ErrCorrupt, length, offset)
			}
			r.rest = in.data[offset+lengthSize:][:length]
			if in.pos += chunkSize(int(length)); lone {
				in.pos, r.idle = nextLine(in.pos), true
			}
		}
		k := copy(p[n:], r.rest)
		r.rest = r.rest[k:]
		n += k
		if len(r.rest) == 0 && in.pos-r.published > in.mask/8 {
			r.publishHead()
		}
		// After a wait, looking for a second chunk would delay the first by a cache miss.
		if n == len(p) || r.idle {
			break
		}
	}
	if r.idle = n == 0; r.idle {
		return 0, r.ended
	}
	race.Acquire()
	return n, nil
}

// SlotSize is the most that a chunk of the least size holds.
const SlotSize = chunkAlign - lengthSize

// ReadLone is Read for the case in which latency counts: the reader has been
// waiting, and a chunk of the least size has come. Otherwise it returns 0.
func (r *Ring) ReadLone(p *[SlotSize]byte) int {
	chunk := r.in.at(r.in.pos)
	length := (*atomic.Uint64)(chunk).Load()
	n := length &^ loneMark
	if !r.idle || n-1 >= SlotSize || len(r.rest) != 0 || r.in.pos-r.published > r.in.mask/8 {
		return 0
	}
	copySlot(p, chunk)
	if r.in.pos, r.idle = r.in.pos+chunkAlign, false; length != n {
		r.in.pos = nextLine(r.in.pos)
	}
	race.Acquire()
	return int(n)
}

// copySlot copies what a chunk of the least size may hold.
func copySlot(to *[SlotSize]byte, chunk unsafe.Pointer) {
	from := (*[4]uint64)(chunk)
	binary.NativeEndian.PutUint64(to[0:], from[1])
	binary.NativeEndian.PutUint64(to[8:], from[2])
	binary.NativeEndian.PutUint64(to[16:], from[3])
}

// readSmall takes a run of chunks of the least size, with no call for the copy.
func (r *Ring) readSmall(p []byte) (n int) {
	data, mask, pos := unsafe.Pointer(unsafe.SliceData(r.in.data)), r.in.mask, r.in.pos
	for n+SlotSize <= len(p) {
		chunk := unsafe.Add(data, pos&mask)
		length := (*atomic.Uint64)(chunk).Load()
		lone := length&loneMark != 0
		if length &^= loneMark; length-1 >= SlotSize {
			break
		}
		copySlot((*[SlotSize]byte)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(p)), n)), chunk)
		if n, pos = n+int(length), pos+chunkAlign; lone {
			pos = nextLine(pos)
		}
		if r.idle || lone {
			r.idle = false
			break
		}
	}
	if r.in.pos = pos; pos-r.published > mask/8 {
		r.publishHead()
	}
	return n
}

func (r *Ring) publishHead() {
	r.published = r.in.pos
	r.in.head.Store(r.in.pos)
	if r.in.starved.Load() != 0 && r.in.starved.Swap(0) != 0 {
		r.bell.ring()
	}
}

// Pending tells the reader, cheaply, whether Read has something to return.
func (r *Ring) Pending() bool {
	if r.in.length(r.in.pos).Load() != 0 || len(r.rest) != 0 || r.ended != nil {
		return true
	}
	r.idle = true
	return false
}

// Stare is Pending that keeps looking for some tens of nanoseconds, which shows
// a chunk sooner than a caller's loop would.
func (r *Ring) Stare() bool {
	length := r.in.length(r.in.pos)
	for i := 0; i < 64 && len(r.rest) == 0; i++ {
		if length.Load() != 0 {
			return true
		}
		r.idle = true
	}
	return r.Pending()
}

// Attend sets which bytes ring the bell. Bytes that came before it do not, so
// the reader asks Pending afterwards.
func (r *Ring) Attend(a Attention) {
	if r.in.attention.Load() != uint32(a) {
		r.in.attention.Store(uint32(a))
	}
}

func (r *Ring) notified() {
	if r.ended == nil {
		r.ended = r.bell.silence()
	}
}

func (r *Ring) attach(set *Waitset, token int32) error { return r.bell.attach(set, token) }

// CloseRead implements Link.
func (r *Ring) CloseRead() { r.closeHalf(&r.readClosed, r.bell.CloseRead) }

// CloseWrite implements Link.
func (r *Ring) CloseWrite() { r.closeHalf(&r.writeClosed, r.bell.CloseWrite) }

func (r *Ring) closeHalf(closed *bool, closeBell func()) {
	if !*closed {
		*closed = true
		closeBell()
		if r.halves.Add(-1) == 0 {
			r.mail.keepLetters()
			r.unmap()
		}
	}
}

// Close implements Link.
func (r *Ring) Close() error {
	r.CloseRead()
	r.CloseWrite()
	return nil
}
