package xmit

import (
	"math/bits"

	"github.com/activemsg/activemsg/internal/wire"
)

// Stats counts what went to a peer.
type Stats struct {
	Sent         uint64 // messages and counted records, for quiescence
	Messages     uint64
	Bytes        uint64     // of payloads
	Queued       uint64     // messages that went through an outbuf
	Sizes        [33]uint64 // messages by the bit length of their payload's size
	Fragmented   uint64     // messages; the rest were built in a ring
	Batches      uint64     // runs of messages taken from outbufs
	Fragments    uint64
	BulkBytes    uint64 // in fragments of all transfers
	Immediate    uint64 // pushes on a sender's goroutine
	Refusals     uint64
	CreditStalls uint64
	Spilled      uint64 // messages queued without credit
}

// count notes a record. It leaves a message out of Sent and Messages, which
// Outbox.Stats makes up from Sizes.
func (s *Stats) count(h wire.Head, size int) {
	if h.Kind() == wire.Message {
		if size == 0 {
			s.Sizes[0]++
		} else {
			s.Sizes[bits.Len32(uint32(size))]++
			s.Bytes += uint64(size)
		}
	} else if h.Has(wire.Counted) {
		s.Sent++
	}
}

// countQueued notes that a record went through an outbuf.
func (s *Stats) countQueued(h wire.Head) {
	if h.Kind() == wire.Message {
		s.Queued++
	}
}

// Stats returns the outbox's counters.
func (o *Outbox) Stats() Stats {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := o.stats
	for _, n := range s.Sizes {
		s.Messages += n
	}
	s.Sent += s.Messages
	return s
}
