package outbuf

import (
	"fmt"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/race"
)

// A buffer has a slot for each slotSize bytes, and at least minSlots, so that
// small reservations fill it too. Appended packets need none.
const minSlots, slotSize = 32, 32

// Buf is a packet buffer: taken <= end <= len(data). It returns to its pool
// when its last use ends. The owner has one, and so has each open reservation.
type Buf struct {
	pool     *Pool
	overflow bool
	uses     atomic.Int32
	data     []byte

	taken, end   int
	oldest, next int     // the slots in use
	slots        []*slot // made on first use
}

type slot struct {
	start, size int
	used        atomic.Int64 // -1 while open; the store that ends that is the commit
}

// Append adds a packet of n bytes, which the owner fills before its next Take.
// It returns nil if the packet does not fit.
func (b *Buf) Append(n int) []byte {
	if n > len(b.data)-b.end {
		return nil
	}
	b.end += n
	return b.data[b.end-n : b.end : b.end]
}

// Reserve holds the place of a packet of up to n bytes. Later packets wait
// behind it until it ends. It returns false if the packet does not fit.
func (b *Buf) Reserve(n int) (Reservation, bool) {
	if b.oldest == b.next {
		b.oldest, b.next = 0, 0
	}
	if b.next == max(minSlots, len(b.data)/slotSize) || n > len(b.data)-b.end {
		return Reservation{}, false
	}
	if b.next == len(b.slots) {
		b.slots = append(b.slots, new(slot))
	}
	s := b.slots[b.next]
	s.start, s.size = b.end, n
	s.used.Store(-1)
	b.next++
	b.Use()
	return Reservation{Bytes: b.Append(n), buf: b, slot: s}, true
}

// Reservation is an open packet. It ends with one call of Commit or Cancel.
type Reservation struct {
	Bytes []byte
	buf   *Buf
	slot  *slot
}

// Commit makes the first n bytes the packet. It takes no lock, unless it ends
// the buffer's last use.
func (r *Reservation) Commit(n int) {
	if r.buf == nil || n < 0 || n > len(r.Bytes) {
		panic(fmt.Sprintf("outbuf: commit of %d bytes to a reservation of %d, or one that has ended", n, len(r.Bytes)))
	}
	r.slot.used.Store(int64(n))
	r.buf.Release()
	*r = Reservation{}
}

// Cancel gives the place up.
func (r *Reservation) Cancel() { r.Commit(0) }

// Gap is reserved space that was not used.
type Gap struct {
	Size      int
	Cancelled bool // the whole reservation, not the rest of a short one
}

// Take returns the next run of committed packets that lie before the offset
// limit, and the gap that ends the run, if one does. The bytes are valid while
// the caller holds a use.
func (b *Buf) Take(limit int) (packets []byte, gap Gap) {
	start, stop := b.taken, min(limit, b.end)
	for ; b.oldest != b.next && gap.Size == 0; b.oldest++ {
		s := b.slots[b.oldest]
		used := int(s.used.Load())
		if s.start >= stop || used < 0 {
			stop = min(stop, s.start)
			break
		}
		if used < s.size {
			stop, gap = s.start+used, Gap{Size: s.size - used, Cancelled: used == 0}
		}
	}
	b.taken = stop + gap.Size
	return b.data[start:stop], gap
}

// Len returns the offset at which the next packet would start.
func (b *Buf) Len() int { return b.end }

// Taken returns the offset up to which Take has come.
func (b *Buf) Taken() int { return b.taken }

// Use adds a use. The caller holds one already.
func (b *Buf) Use() { b.uses.Inc() }

// Release ends a use.
func (b *Buf) Release() {
	switch uses := b.uses.Dec(); {
	case uses == 0:
		race.Scramble(b.data[:b.end])
		b.pool.put(b)
	case uses < 0:
		panic("outbuf: a buffer was released more often than used")
	}
}

// Close says that no more packets will be added, and ends the use that Get gave.
func (b *Buf) Close() { b.Release() }
