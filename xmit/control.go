package xmit

import (
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
)

// controlShare bounds the control records in one frame, so that with a batch
// they stay within wire.MaxFrame.
const controlShare = 2 * wire.MaxControl

// controlQueue holds encoded records, from taken on.
type controlQueue struct {
	records []byte
	taken   int
	acks    int // where the ids of the last record start, if it is an Ack; or 0
}

func (c *controlQueue) empty() bool { return len(c.records) == 0 }

// push adds a record. Consecutive acknowledgements share one.
func (c *controlQueue) push(h wire.Head, first, second []byte) {
	if h.Kind() == wire.Ack && c.acks > c.taken {
		last := c.records[c.acks-wire.HeadSize:]
		if n := len(c.records) - c.acks + len(first); n <= wire.MaxControl && wire.ReadHead(last).WithLen(h.Len()) == h {
			h.WithLen(n).Put(last)
			c.records = append(c.records, first...)
			return
		}
	}
	c.records, c.acks = wire.AppendWords(c.records, uint64(h)), 0
	if h.Kind() == wire.Ack {
		c.acks = len(c.records)
	}
	c.records = wire.AppendPadding(append(append(c.records, first...), second...))
}

func (c *controlQueue) take(w *writer) {
	end := c.taken
	for end < len(c.records) {
		h := wire.ReadHead(c.records[end:])
		if end+h.Size()-c.taken > controlShare {
			break
		}
		w.needs(h)
		end += h.Size()
	}
	w.head = append(w.head, c.records[c.taken:end]...)
	if c.taken = end; end > len(c.records)/2 {
		c.records = c.records[:copy(c.records, c.records[end:])]
		c.taken, c.acks = 0, 0
	}
}

// Post sends a control record whose body, of at most wire.MaxControl bytes, is
// first and then second. Control records keep their order among themselves.
func (p *Peer) Post(h wire.Head, first, second []byte, mode Mode) error {
	h = h.WithLen(len(first) + len(second))
	p.mu.Lock()
	if err := p.err; err != nil {
		p.mu.Unlock()
		return err
	}
	if h.Has(wire.Counted) {
		p.stats.Sent++
	}
	if ring := p.direct; ring != nil && p.control.empty() {
		if b := ring.Reserve(h.Size()); b != nil {
			h.Put(b)
			put(b[wire.HeadSize:], first)
			put(b[wire.HeadSize+len(first):], second)
			if h.Has(wire.Quiet) && (mode == Now || mode == AtOnce) {
				ring.CommitLone(len(b))
			} else {
				ring.Commit(len(b))
			}
			p.mu.Unlock()
			ring.Signal(attention(h))
			return nil
		}
	}
	p.control.push(h, first, second)
	p.launch(mode)
	return nil
}

// Answer is Post for a Counted and Quiet record of two words, which a goroutine
// waits for and nothing is about to follow. If it cannot go straight into a
// ring, Answer does nothing, and returns false.
func (p *Peer) Answer(h wire.Head, first, second uint64) bool {
	p.mu.Lock()
	ring := p.direct
	if ring == nil || !p.control.empty() || !ring.HasSlot() && !ring.MakeSlots() {
		p.mu.Unlock()
		return false
	}
	ring.PutLoneSlot(wire.HeadSize+16, uint64(h.WithLen(16)), first, second)
	p.stats.Sent++
	p.mu.Unlock()
	ring.Signal(transport.Any)
	return true
}
