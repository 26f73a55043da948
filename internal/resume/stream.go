// Package resume keeps a stream of bytes whole over one connection after another.
//
// A Stream keeps what it has written until the peer confirms it. When a new connection
// is made, each end says how much it has received, and the other goes on from there. A
// Dialler decides when to make one, and which of several to keep. Neither has a clock
// or a goroutine, and the only I/O is on the connections that a Stream is given.
package resume

import (
	"fmt"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/transport"
)

// Writes of up to largestDeferred are gathered into one of up to mostDeferred. A larger one
// fills most of one of the kernel's 64 KiB packets anyway, and more would leave the core's cache.
const largestDeferred, mostDeferred = 44 << 10, 256 << 10

// Position is what each end of a new connection says of its stream.
type Position struct {
	// Attempt is the connection's number if this end dialled it, and else the highest
	// number that this end knows of.
	Attempt  uint64
	Received uint64 // bytes, since the stream began
}

// Connection is a finished handshake.
type Connection struct {
	Link         transport.Link
	Mine, Theirs Position
	Dialled      bool // by this end
}

// Stream is both halves of a link that outlasts its connections. It starts without one.
// Read, Confirm, Replace, Suspend and CloseRead are for the rank's reader.
type Stream struct {
	limit int64
	// failed is told of a connection on which a write has failed.
	failed func(transport.Link, error)

	in       transport.Link // the reader's view of the connection, or nil
	repeated uint64         // bytes still to come on it that an earlier one has brought
	received cpu.Word

	// The reader takes no lock for a receipt, since the writer holds mu during a system call.
	confirmed atomic.Uint64
	offered   cpu.Word // the most that the peer can have received
	connected atomic.Bool

	mu     sync.Mutex
	out    transport.Link // the writer's view of the connection, or nil
	kept   keptBytes
	next   uint64   // the offset of the next byte for out; before the end of kept while bytes are deferred or resent
	vector [][]byte // scratch space for such bytes and the pieces that follow them
	closed bool
}

// NewStream returns a stream that takes only receipts while limit bytes are unconfirmed.
func NewStream(buffers *bytepool.Pool, limit int, failed func(transport.Link, error)) *Stream {
	return &Stream{limit: int64(limit), failed: failed, kept: keptBytes{buffers: buffers}}
}

// Received returns how many bytes Read has returned.
func (s *Stream) Received() uint64 { return s.received.Load() }

// Uses says whether the stream's connection is c. With nil, it says that there is none.
func (s *Stream) Uses(c transport.Link) bool { return s.in == c }

// BrokenError is the end of a connection, which is not the end of its stream.
type BrokenError struct{ Err error }

func (e *BrokenError) Error() string { return e.Err.Error() }

// Read implements transport.Reader. Its errors are BrokenErrors, and Suspend follows them.
func (s *Stream) Read(p []byte) (int, error) {
	if s.in == nil {
		return 0, nil
	}
	if s.repeated > 0 {
		if err := s.skipRepeated(); err != nil || s.repeated > 0 {
			return 0, err
		}
	}
	n, err := s.in.Read(p)
	if err != nil {
		return 0, &BrokenError{err}
	}
	s.received.Add(uint64(n))
	return n, nil
}

// skipRepeated has a buffer of its own, since Read's may be the program's memory.
func (s *Stream) skipRepeated() error {
	scratch := s.kept.buffers.Get(int(min(s.repeated, largestBlock)))
	defer scratch.Free()
	for n := 1; n > 0 && s.repeated > 0; s.repeated -= uint64(n) {
		var err error
		n, err = s.in.Read(scratch.Bytes[:min(s.repeated, uint64(len(scratch.Bytes)))])
		if err != nil {
			return &BrokenError{err}
		}
	}
	return nil
}

// Write implements transport.Writer. It takes nothing before all the earlier bytes that the
// connection lacks have been sent, and never fails.
func (s *Stream) Write(pieces [][]byte, _ transport.Attention) (int, error) {
	n, _ := s.Borrow(pieces, len(pieces))
	return n, nil
}

// Borrower implements transport.Writer.
func (s *Stream) Borrower() transport.Borrower { return s }

// Borrow implements transport.Borrower.
func (s *Stream) Borrow(pieces [][]byte, copied int) (n int, end uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discardLocked()
	if s.out == nil {
		return 0, s.kept.end
	}
	all := pieces
	if s.next < s.kept.end {
		s.vector = append(s.kept.appendFrom(s.vector, s.next), pieces...)
		all = s.vector
	}
	sent := s.offered.Load()
	s.offered.Store(s.kept.end + uint64(size(pieces)))
	s.writeLocked(all)
	clear(s.vector)
	s.vector = s.vector[:0]
	if s.next > s.kept.end {
		n = int(s.next - s.kept.end)
		s.kept.add(pieces, copied, n) // after the write, so that the copy delays no message
	}
	s.offered.Store(max(sent, s.next))
	return n, s.kept.end
}

// Defer implements transport.Borrower.
func (s *Stream) Defer(pieces [][]byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := size(pieces)
	end := s.kept.end + uint64(n)
	if s.out == nil || n > largestDeferred || end-s.next > mostDeferred || end-s.discardLocked() > uint64(s.limit) {
		return false
	}
	s.kept.add(pieces, len(pieces), n)
	return true
}

func size(pieces [][]byte) (n int) {
	for _, piece := range pieces {
		n += len(piece)
	}
	return n
}

// Discard implements transport.Borrower.
func (s *Stream) Discard() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.discardLocked()
}

// discardLocked keeps what a new connection has yet to repeat, even if it is confirmed.
func (s *Stream) discardLocked() uint64 {
	offset := min(s.confirmed.Load(), s.next)
	s.kept.discard(offset)
	return offset
}

// Copy implements transport.Borrower.
func (s *Stream) Copy() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discardLocked()
	s.kept.copyBorrowed()
}

func (s *Stream) writeLocked(pieces [][]byte) {
	n, err := s.out.Write(pieces, transport.Urgent) // only a ring heeds that
	s.next += uint64(n)
	if err != nil {
		s.failed(s.out, err)
		s.closeOutLocked()
	}
}

// Room implements transport.Writer. It is the caller of Replace that makes room come.
func (s *Stream) Room(wake bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out != nil && s.out.Room(wake)
}

// ReceiptsOnly implements transport.Writer.
func (s *Stream) ReceiptsOnly() bool {
	return !s.connected.Load() || int64(s.offered.Load()-s.confirmed.Load()) >= s.limit
}

// RingWriter implements transport.Writer.
func (s *Stream) RingWriter() *transport.RingWriter { return nil }

// Confirm takes the peer's word that it has received so many bytes. It returns false
// if so many were never sent.
func (s *Stream) Confirm(received uint64) bool {
	if received > s.offered.Load() {
		return false
	}
	s.confirmed.Store(max(received, s.confirmed.Load())) // an old receipt may be sent again
	return true
}

// Check says why the stream cannot go on from an offset, if it cannot.
func (s *Stream) Check(offset uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkLocked(offset)
}

func (s *Stream) checkLocked(offset uint64) error {
	if sent := s.offered.Load(); s.closed || offset < s.kept.start || offset > sent {
		return fmt.Errorf("the stream cannot go on from offset %d, as it has bytes %d to %d", offset, s.kept.start, sent)
	}
	return nil
}

// Replace has the stream go on over c, which it owns from now on. Resending starts with
// the next Write. If it fails, the stream has no connection.
func (s *Stream) Replace(c Connection) error {
	s.Suspend()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkLocked(c.Theirs.Received); err != nil {
		c.Link.Close()
		return err
	}
	// The old connection may have brought more since this end gave its position.
	s.in, s.repeated = c.Link, s.received.Load()-c.Mine.Received
	s.out, s.next = c.Link, c.Theirs.Received
	s.Confirm(s.next)
	s.connected.Store(true)
	return nil
}

// Suspend closes the connection, if there is one.
func (s *Stream) Suspend() {
	s.CloseRead()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeOutLocked()
}

// CloseRead implements transport.Reader.
func (s *Stream) CloseRead() {
	if s.in != nil {
		s.in.CloseRead()
		s.in = nil
	}
}

// CloseWrite implements transport.Writer. What was kept is dropped.
func (s *Stream) CloseWrite() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.closeOutLocked()
	s.kept.discard(s.kept.end)
}

func (s *Stream) closeOutLocked() {
	if s.out != nil {
		s.connected.Store(false)
		s.out.CloseWrite()
		s.out = nil
	}
}
