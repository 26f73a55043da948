// Package outbuf is a pool of packet buffers. It does no I/O and reads no clock.
//
// A buffer has one owner, which serialises Append, Reserve, Take and Close with
// a lock of its own. A Reservation is filled and committed without that lock,
// from any goroutine. Packets are taken in the order of their reservation.
package outbuf

import "sync"

// Pool hands out buffers of one size. It keeps a fixed number, made on first
// use; when all are out it lends overflow buffers, which it does not keep. So
// Get never waits and never fails, and the pool's users bound the memory.
type Pool struct {
	size, count int
	spare       sync.Pool // overflow buffers, until the next collection

	mu    sync.Mutex
	free  []*Buf // last in, first out: the warmest goes first
	made  int
	stats Stats
}

// Stats counts a pool's buffers.
type Stats struct {
	Taken     uint64 // ever, overflow buffers included
	Overflows uint64 // ever
	InUse     int
}

// NewPool returns a pool of count buffers of size bytes.
func NewPool(size, count int) *Pool { return &Pool{size: size, count: count} }

// Get returns an empty buffer with one use, which Close ends.
func (p *Pool) Get() *Buf {
	var b *Buf
	p.mu.Lock()
	p.stats.Taken++
	p.stats.InUse++
	overflow := len(p.free) == 0 && p.made == p.count
	switch last := len(p.free) - 1; {
	case overflow:
		p.stats.Overflows++
		b, _ = p.spare.Get().(*Buf)
	case last >= 0:
		b, p.free = p.free[last], p.free[:last]
	default:
		p.made++
	}
	p.mu.Unlock()
	if b == nil {
		b = &Buf{pool: p, data: make([]byte, p.size), overflow: overflow}
	}
	b.end, b.taken, b.oldest = 0, 0, b.next
	b.uses.Store(1)
	return b
}

func (p *Pool) put(b *Buf) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats.InUse--
	if b.overflow {
		p.spare.Put(b)
	} else {
		p.free = append(p.free, b)
	}
}

// Stats returns the pool's counters.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats
}
