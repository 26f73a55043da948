// Package transport moves bytes between two ranks: over a socket, a pair of
// shared-memory rings, or any net.Conn. No operation on a link ever waits;
// a Waitset does the waiting for all of a rank's links.
package transport

// A Reader is the half of a link from which bytes come.
type Reader interface {
	// Read copies what has arrived to p. It returns 0 if nothing has, and io.EOF
	// once the peer has closed and all its bytes are read.
	Read(p []byte) (int, error)
	CloseRead()
}

// A Writer is the half of a link to which bytes go.
type Writer interface {
	// Write takes as many bytes as fit. A peer that is gone takes none, and it is
	// Read that reports it, after the peer's last words. The next Write starts
	// with the bytes that were not taken.
	Write(pieces [][]byte, need Attention) (int, error)
	// Room tells the writer whether a Write may take more. If not, and wake is
	// set, the Waitset has an event when that changes.
	Room(wake bool) bool
	// ReceiptsOnly says that the link wants no new frame but receipts: see package resume.
	ReceiptsOnly() bool
	// RingWriter returns the ring in which bytes can be built in place, or nil for a socket.
	RingWriter() *RingWriter
	// Borrower returns nil, unless the link keeps what it has written.
	Borrower() Borrower
	CloseWrite()
}

// A Borrower is a Writer that keeps bytes until the peer confirms them, and can keep them
// where they lie. Offsets count the bytes that it has taken.
type Borrower interface {
	// Borrow is Write, but copies only so many of the first pieces. It also returns the
	// offset behind the last byte taken.
	Borrow(pieces [][]byte, copied int) (n int, end uint64)
	// Defer copies all the pieces, to send them ahead of those of the next Write or Borrow.
	// It takes none, and returns false, if they are worth a system call now.
	Defer(pieces [][]byte) bool
	// Discard forgets what is confirmed, and returns the offset at which that ends.
	Discard() uint64
	// Copy copies all that is borrowed. Unlike a Writer's methods, it may be called at any time.
	Copy()
}

// A Link is an ordered byte stream in both directions. It has one reader and
// one writer at a time, and is freed when both have closed their half.
type Link interface {
	Reader
	Writer
	// RingReader returns the ring that can be polled, or nil for a socket.
	RingReader() *RingReader
	// Close closes both halves of a link that nobody uses.
	Close() error

	// attach joins the link to a set, before its first use.
	attach(set *Waitset, token int32) error
	// notified tells the reader's half that the set had an event for it.
	notified()
	// mute implements Waitset.Mute.
	mute(muted bool) error
}

// noRing completes a Link that does not go through memory.
type noRing struct{}

func (noRing) RingReader() *RingReader { return nil }
func (noRing) RingWriter() *RingWriter { return nil }
func (noRing) Borrower() Borrower      { return nil }
func (noRing) ReceiptsOnly() bool      { return false }

// Attention says when a ring's reader wants its bell rung. A writer rings if
// the reader's attention is at least what its bytes need.
type Attention uint32

const (
	// Polling means that the reader looks by itself.
	Polling Attention = iota
	// Urgent bytes need somebody to act, even if no goroutine waits for them.
	Urgent
	// Any means that a goroutine is parked until some bytes arrive.
	Any
)
