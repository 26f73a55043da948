// Package bytepool recycles byte buffers of any size. The garbage collector
// takes back what lies unused.
package bytepool

import (
	"math/bits"
	"sync"
	"weak"

	"github.com/activemsg/activemsg/internal/race"
)

const (
	minClass = 7 // 128 bytes
	// From bigClass on, all processors share the free buffers. A sync.Pool would
	// keep one for each.
	bigClass = 20
)

// Pool holds buffers by size class. The zero value is ready.
type Pool struct {
	small [bigClass]sync.Pool

	mu  sync.Mutex
	big [bits.UintSize][]weak.Pointer[Buffer]
}

// Buffer is aligned for any type. Its owner may reslice Bytes from the start.
type Buffer struct {
	Bytes []byte
	home  *Pool
	class int
}

// Get returns a buffer of length n, with old contents.
func (p *Pool) Get(n int) *Buffer {
	// Each class has an eighth to spare, so that a header does not double a
	// payload whose size is a power of two.
	class := max(minClass, bits.Len(uint(n))-1)
	if n > capacity(class) {
		class++
	}
	b := p.take(class)
	if b == nil {
		b = &Buffer{make([]byte, capacity(class)), p, class}
	}
	b.Bytes = b.Bytes[:n]
	return b
}

func capacity(class int) int { return 1<<class + 1<<(class-3) }

func (p *Pool) take(class int) (b *Buffer) {
	if class < bigClass {
		b, _ = p.small[class].Get().(*Buffer)
		return b
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for free := p.big[class]; b == nil && len(free) > 0; p.big[class] = free {
		b, free = free[len(free)-1].Value(), free[:len(free)-1]
	}
	return b
}

// Free gives the buffer back. It does nothing to nil.
func (b *Buffer) Free() {
	if b == nil {
		return
	}
	race.Scramble(b.Bytes)
	p := b.home
	if b.class < bigClass {
		p.small[b.class].Put(b)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.big[b.class] = append(p.big[b.class], weak.Make(b))
}
