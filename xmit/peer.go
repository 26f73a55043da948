// Package xmit is the sending half of the runtime: it queues what a rank sends
// to each peer, and writes it to the peer's links. It is a part of the runtime,
// not for programs to call, and no promise of compatibility covers it.
//
// A Peer carries three kinds of traffic. Control records go first and need no
// credit. Messages go through a Pair, in order and under credit. A Transfer is
// cut into fragments, either in a pair's order or loose. No call here waits.
package xmit

import (
	"slices"
	"sync"
	"time"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/fifo"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/outbuf"
)

// Env is what a rank's peers share.
type Env struct {
	Buffers  *outbuf.Pool
	Staging  *bytepool.Pool
	Clock    cpu.Clock
	Window   int // of credit, for each pair
	Fragment int // the most raw bytes in one fragment

	Scheduler Scheduler
	// Connect asks for a peer's link, and Fail reports that it broke. Each is
	// called on a goroutine of its own.
	Connect func(rank int)
	Fail    func(rank int, err error)
	// Throttle, a test hook, says how many of n bytes a write may offer the link.
	Throttle func(n int) int
}

// Scheduler finishes the pushes that a sender leaves. It is called under a
// peer's lock.
type Scheduler interface {
	// Ready asks for one call of Push, in a mode other than Now.
	Ready(p *Peer, mode Mode)
	// Streaming lets a Streamed push wait a little longer.
	Streaming()
	// Refused asks for calls of Retry, until one says that it is the last.
	Refused(p *Peer, polled bool)
	// Starved counts the pairs whose queue waits for credit.
	Starved(delta int)
}

// Peer is the way to one rank.
type Peer struct {
	Rank int
	// Heard counts the bytes read from the rank. The receiving half keeps it.
	Heard cpu.Word
	env   *Env

	mu      sync.Mutex
	direct  *transport.Ring // the main link, while a sender may write straight into it
	run     uint64          // messages of runSize bytes that are not yet in stats
	runSize int
	stats   Stats
	err     error
	pairs   []*Pair
	writers []*writer      // the main link, then the lanes
	next    transport.Link // replaces the main link

	control controlQueue
	active  fifo.Queue[*Pair]     // may have something to send; served in turn
	loose   fifo.Queue[*Transfer] // served in turn
	ended   []*Transfer           // whose Done is due, once mu is released

	looseFirst bool
	checksum   bool
	dialled    bool
	scheduled  bool      // Ready is outstanding
	critical   bool      // Refused is outstanding
	pushing    bool      // a goroutine is in push, and owns the writers even while mu is free
	writing    *writer   // whose link is reading its frame right now
	wrote      sync.Cond // signals the end of that

	streamed  bool // Ready is outstanding in mode Streamed
	streaming bool // the last two buffers filled quickly
	lastFull  time.Duration
	lastPush  time.Duration
	lastHeard uint64
}

// NewPeer returns a peer with no link. Its first use asks for one.
func NewPeer(env *Env, rank int) *Peer {
	p := &Peer{Rank: rank, env: env}
	p.wrote.L = &p.mu
	return p
}

// Pair returns the pair between two endpoints, and makes it on first use.
func (p *Peer) Pair(source, target int) *Pair {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.pairs {
		if q.source == source && q.target == target {
			return q
		}
	}
	q := newPair(p, source, target)
	p.pairs = append(p.pairs, q)
	return q
}

// Attach gives the peer the write halves of its main link and lanes. A second
// call replaces the main link, after the frame that is being written.
func (p *Peer) Attach(checksum bool, links ...transport.Link) {
	p.mu.Lock()
	switch {
	case p.err != nil:
		for _, l := range links {
			l.CloseWrite()
		}
	case len(p.writers) > 0:
		p.next, p.direct = links[0], nil
	default:
		p.checksum = checksum
		for _, l := range links {
			p.writers = append(p.writers, &writer{link: l})
		}
	}
	p.launch(Soon)
}

// Fail ends the peer for good: what is queued is dropped, every transfer ends
// with err, and the links' write halves close. It returns false if the peer
// had failed before.
func (p *Peer) Fail(err error) bool {
	p.mu.Lock()
	defer p.unlock()
	if p.err != nil {
		return false
	}
	p.err, p.direct = err, nil
	for _, q := range p.pairs {
		q.fail(err)
	}
	for p.loose.Len() > 0 {
		p.loose.Pop().stop(err)
	}
	for p.writing != nil {
		p.wrote.Wait()
	}
	for _, w := range p.writers {
		w.release(err)
		w.link.CloseWrite()
	}
	if p.next != nil {
		p.next.CloseWrite()
	}
	p.writers, p.next, p.control, p.active = nil, nil, controlQueue{}, fifo.Queue[*Pair]{}
	return true
}

// Err returns what Fail was given, or nil.
func (p *Peer) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// Drained says whether everything sent so far is with the links.
func (p *Peer) Drained() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.writing == nil && p.control.empty() && p.loose.Len() == 0 &&
		!slices.ContainsFunc(p.writers, (*writer).holdsFrame) &&
		!slices.ContainsFunc(p.pairs, func(q *Pair) bool { return q.queue.Len() > 0 })
}

// unlock releases mu, and then tells the transfers that ended under it.
func (p *Peer) unlock() {
	var room [4]*Transfer
	ended := append(room[:0], p.ended...)
	clear(p.ended)
	p.ended = p.ended[:0]
	p.mu.Unlock()
	for _, t := range ended {
		t.Framer.Done(t.framed, t.err)
	}
}
