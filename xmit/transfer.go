package xmit

import (
	"math"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
)

// Transfer is memory on its way to a peer, in fragments. It is the one
// fragmenter: large messages, replies, puts, gets and collectives all use it.
// It may be overwritten and reused once its Framer's Done has been called.
type Transfer struct {
	Source gather.Walker
	Size   int // with 0, one empty fragment goes
	Framer Framer
	// Volatile: others may write to the source meanwhile, so a checksum needs a copy.
	Volatile bool

	// Guarded by the peer's lock.
	peer    *Peer
	pair    *Pair // nil if loose
	framed  int
	frames  int              // that still refer to the source; Keep's copying counts as one
	stopped bool             // no more is framed
	kept    *bytepool.Buffer // the source, after Keep
	err     error
	large   *large // if the transfer is a message's payload
	marker  bool
}

// A Framer gives a transfer's fragments their records.
type Framer interface {
	// Frame appends the body of the record for a fragment of up to n bytes at
	// offset, at most wire.MaxControl-wire.BulkSize bytes, and returns the
	// record's head and the fragment's size. It runs under the peer's lock.
	Frame(body []byte, offset, n int) (wire.Head, []byte, int)
	// Done is called once, under no lock, when the source is no longer read.
	// Unless the peer failed, the first framed bytes will arrive, and no others.
	Done(framed int, err error)
}

// Start sends t, in no order with anything else.
func (p *Peer) Start(t *Transfer, mode Mode) {
	p.mu.Lock()
	if t.peer = p; p.err != nil {
		t.stop(p.err)
	} else {
		p.loose.Push(t)
	}
	p.launch(mode)
}

// Start sends t in the pair's order. It takes no credit, so its receiver must
// have the memory ready.
func (q *Pair) Start(t *Transfer, mode Mode) {
	q.peer.mu.Lock()
	q.enqueue(t, math.MinInt64)
	q.peer.launch(mode)
}

func (q *Pair) enqueue(t *Transfer, before int64) {
	if t.peer, t.pair = q.peer, q; q.peer.err != nil {
		t.stop(q.peer.err)
		return
	}
	q.closeRun()
	q.queue.Push(entry{transfer: t, before: before})
	q.activate()
}

// Mark starts an empty transfer behind each pair's queue, which ends when all
// before it is with the link. It asks framer for each one's Framer.
func (p *Peer) Mark(framer func() Framer) {
	p.mu.Lock()
	for _, q := range p.pairs {
		q.enqueue(&Transfer{Framer: framer(), marker: true}, math.MinInt64)
	}
	p.launch(Polled)
}

// Cancel stops a started transfer. When it returns the source is no longer
// read, and Done has been called or is about to be: with no error, if the
// last fragment had been framed, which is what Cancel returns. A cancelled
// Transfer is not reused.
func (t *Transfer) Cancel(err error) (whole bool) {
	p := t.peer
	p.mu.Lock()
	t.stop(err)
	t.recall()
	if whole = t.framed == t.Size; t.pair == nil {
		p.unlock()
	} else {
		t.pair.resume(Now)
	}
	return whole
}

// Keep copies what a started transfer has not written yet, so that its source
// is free when Keep returns. source walks the same bytes from their start. A
// kept Transfer is not reused.
func (t *Transfer) Keep(source gather.Cursor) {
	p := t.peer
	p.mu.Lock()
	if from := t.framed; !t.stopped {
		t.frames++ // the transfer goes on meanwhile, but Done waits for the copy
		p.mu.Unlock()
		kept := p.env.Staging.Get(t.Size - from)
		source.Advance(from)
		source.CopyTo(kept.Bytes)
		p.mu.Lock()
		rest := gather.Slice(kept.Bytes[t.framed-from:])
		t.kept, t.Source = kept, &rest
		t.release(nil)
	}
	t.recall()
	p.unlock()
}

// recall has the frames that were cut so far let go of the source.
func (t *Transfer) recall() {
	p := t.peer
	for _, w := range p.writers {
		if w.transfer == t && p.writing != w {
			w.detach(p.env.Staging)
		}
	}
	if w := p.writing; w != nil && w.transfer == t {
		for w.recalled = true; w.recalled; {
			p.wrote.Wait() // for one write, which does not block; its pusher detaches
		}
	}
}

func (t *Transfer) stop(err error) {
	if !t.stopped {
		t.stopped, t.err = true, err
		t.settle()
	}
}

func (t *Transfer) release(err error) {
	if t.err == nil {
		t.err = err
	}
	t.frames--
	t.settle()
}

func (t *Transfer) settle() {
	if t.stopped && t.frames == 0 {
		t.kept.Free()
		t.peer.ended = append(t.peer.ended, t)
	}
}
