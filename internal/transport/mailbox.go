package transport

import (
	"sync/atomic"
	"unsafe"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/race"
)

// LetterSize is the most that a Mailbox takes at once.
const LetterSize = 56

// A letter is one cache line. Storing its stamp, which is its number and in the
// low byte its length, publishes it.
type letter struct {
	stamp cpu.Word
	body  [LetterSize]byte
	_     [64]byte
}

// mailboxMemory lies in the second half of a ring's control block.
type mailboxMemory struct {
	letters [2]letter // by parity
	open    cpu.Word  // written by the receiver: 0 until Open, and n+1 after WillSleep(n)
}

func (l *direction) mailbox() *mailboxMemory {
	return (*mailboxMemory)(unsafe.Add(unsafe.Pointer(l.ringControl), controlSize/2))
}

// A Mailbox carries numbered letters beside a Ring, from one goroutine straight
// to another, with no lock, reader or parsing between them. Each side has one
// user, whose protocol must keep it from putting letter n+2 before the peer has
// taken letter n. It is safe to use after the ring has closed.
type Mailbox struct {
	in, out *mailboxMemory
	ring    *Ring                     // keeps their addresses valid
	last    atomic.Pointer[[2]letter] // what in held when the ring closed
}

// Mailbox returns the mailbox beside the ring.
func (w *RingWriter) Mailbox() *Mailbox { return &w.ring.mail }

func (m *Mailbox) init(r *Ring) { m.in, m.out, m.ring = r.in.mailbox(), r.out.mailbox(), r }

// keepLetters saves what a peer put just before it left.
func (m *Mailbox) keepLetters() {
	var last [2]letter
	for i := range last {
		last[i].stamp.Store(m.in.letters[i].stamp.Load())
		last[i].body = m.in.letters[i].body
	}
	m.last.Store(&last)
}

// Open tells the peer that this side looks for letters.
func (m *Mailbox) Open() { m.in.open.Store(1) }

// WillSleep tells the peer that this side may sleep through letter n. Its user looks
// once more before it does.
func (m *Mailbox) WillSleep(n uint64) { m.in.open.Fence(n + 1) }

// Put leaves letter n, which counts from 1, if the peer has opened its mailbox.
// If the peer may be asleep, it must then be woken in another way.
func (m *Mailbox) Put(n uint64, body []byte) (ok, asleep bool) {
	if m.out.open.Load() == 0 {
		return false, false
	}
	l := &m.out.letters[n%2]
	copy(l.body[:], body)
	race.Release()
	l.stamp.Fence(n<<8 | uint64(len(body)))
	return true, m.out.open.Load() == n+1
}

// Has says whether letter n has come.
func (m *Mailbox) Has(n uint64) bool {
	if m.in.letters[n%2].stamp.Load()>>8 == n {
		return true
	}
	last := m.last.Load()
	return last != nil && last[n%2].stamp.Load()>>8 == n
}

// Take copies letter n, which has come, and returns its length. Both are
// unchecked, and the length is 0 if the peer has taken the letter back.
func (m *Mailbox) Take(n uint64, into *[LetterSize]byte) int {
	l := &m.in.letters[n%2]
	stamp := l.stamp.Load()
	race.Acquire()
	*into = l.body
	if last := m.last.Load(); last != nil { // the memory may have gone meanwhile
		stamp, *into = last[n%2].stamp.Load(), last[n%2].body
	}
	if stamp>>8 != n {
		return 0
	}
	return min(int(uint8(stamp)), LetterSize)
}

// Await looks for letter n so many times at most.
func (m *Mailbox) Await(n uint64, looks int) bool {
	for stamp := &m.in.letters[n%2].stamp; looks > 0; looks-- {
		if stamp.Load()>>8 == n {
			return true
		}
	}
	return false
}
