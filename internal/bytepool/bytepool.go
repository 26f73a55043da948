// Package bytepool recycles byte buffers of any size. The garbage collector
// takes back what lies unused.
package bytepool

import (
	"math/bits"
	"sync"

	"github.com/activemsg/activemsg/internal/race"
)

const minClass = 7 // 128 bytes

// Pool holds buffers by size class. The zero value is ready.
type Pool struct{ classes [bits.UintSize]sync.Pool }

// Buffer is aligned for any type. Its owner may reslice Bytes from the start.
type Buffer struct {
	Bytes []byte
	home  *sync.Pool
}

// Get returns a buffer of length n, with old contents.
func (p *Pool) Get(n int) *Buffer {
	// Each class has an eighth to spare, so that a header does not double a
	// payload whose size is a power of two.
	class := max(minClass, bits.Len(uint(n))-1)
	if n > capacity(class) {
		class++
	}
	b, _ := p.classes[class].Get().(*Buffer)
	if b == nil {
		b = &Buffer{Bytes: make([]byte, capacity(class)), home: &p.classes[class]}
	}
	b.Bytes = b.Bytes[:n]
	return b
}

func capacity(class int) int { return 1<<class + 1<<(class-3) }

// Free gives the buffer back. It does nothing to nil.
func (b *Buffer) Free() {
	if b != nil {
		race.Scramble(b.Bytes)
		b.home.Put(b)
	}
}
