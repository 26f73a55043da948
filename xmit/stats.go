package xmit

import "math/bits"

// Stats counts what went to a peer.
type Stats struct {
	Sent         uint64 // messages and counted records, for quiescence
	Messages     uint64
	Bytes        uint64     // of payloads
	Sizes        [33]uint64 // messages by the bit length of their payload's size
	Queued       uint64     // messages that went through an outbuf
	Fragmented   uint64     // messages; the rest were built in a ring
	Batches      uint64     // runs of messages taken from outbufs
	Fragments    uint64
	BulkBytes    uint64 // in fragments of all transfers
	Immediate    uint64 // pushes on a sender's goroutine
	Refusals     uint64
	CreditStalls uint64
	Spilled      uint64 // messages queued without credit
}

// count notes a message. Most have the size of the last, and only lengthen a run.
func (p *Peer) count(size int) {
	if size != p.runSize {
		p.endRun(size)
	}
	p.run++
}

func (p *Peer) endRun(next int) {
	s := &p.stats
	s.Sent += p.run
	s.Messages += p.run
	s.Bytes += p.run * uint64(p.runSize)
	s.Sizes[bits.Len32(uint32(p.runSize))] += p.run
	p.run, p.runSize = 0, next
}

// Stats returns the peer's counters.
func (p *Peer) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endRun(p.runSize)
	return p.stats
}
