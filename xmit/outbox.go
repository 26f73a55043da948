// Package xmit is the sending half of the runtime: it queues what a rank sends
// to each peer, and writes it to the peer's links. It is a part of the runtime,
// not for programs to call, and no promise of compatibility covers it.
//
// An Outbox carries three kinds of traffic. Messages go by a Route into a Pair, in
// order and under credit. Control records take the same path into a pair of their
// own, which goes first and needs no credit. A Transfer is cut into fragments, in a
// pair's order or in none. No call here waits for the peer.
package xmit

import (
	"math"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/fifo"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/outbuf"
)

// ControlBufferSize is the size of the buffers in Env.ControlBuffers. One of them
// and one batch of messages together stay within wire.MaxFrame.
const ControlBufferSize = 2 * wire.MaxControl

// Env is what a rank's outboxes share.
type Env struct {
	Buffers, ControlBuffers *outbuf.Pool
	BufferSize, BufferCount int // of Buffers
	Staging                 *bytepool.Pool
	Clock                   cpu.Clock
	Window                  int // of credit, for each pair
	Fragment                int // the most raw bytes in one fragment

	Scheduler Scheduler
	// Connect asks for a peer's link, and Fail reports that it broke. Each is
	// called on a goroutine of its own.
	Connect func(rank int)
	Fail    func(rank int, err error)
}

// Scheduler finishes the pushes that a sender leaves. It is called under an
// outbox's lock.
type Scheduler interface {
	// Schedule asks for one call of Push, in mode ByInjector, ByReader or ByTimer.
	Schedule(o *Outbox, mode Mode)
	// Postpone lets a push in mode ByTimer wait a little longer.
	Postpone()
	// Blocked asks for calls of Retry, until one says that it is the last.
	Blocked(o *Outbox)
	// AwaitCredit says that a pair has begun, or has ceased, to need credit to be read.
	AwaitCredit(begun bool)
}

// Outbox holds all that is on its way to one peer. It outlasts the peer's links:
// it queues while there is none, and goes on over a replacement.
type Outbox struct {
	// mu guards the fields down to pushState, and the outbox's routes, pairs and transfers.
	mu    cpu.Mutex
	ring  *transport.RingWriter // the main link, while a sender may build records in it
	stats Stats
	err   error // set by Fail

	control  Pair
	Control  Route
	streams  *Route
	pairs    map[uint64]*Pair    // by id; that of streams has 0
	between  map[endpoints]*Pair // the same pairs, but for that one
	lastPair uint64              // an id is never used twice
	freeTags []int
	nextTag  int

	active    fifo.Queue[*Pair]     // pairs that may have something to send, taken in turn
	unordered fifo.Queue[*Transfer] // taken in turn
	cancelled int                   // how many of those are cancelled
	ended     []*Transfer           // their Done is due once mu is released

	writers      []*writer          // the main link, then the lanes
	replacements []transport.Writer // each takes over from the main link
	checksum     bool
	dialled      bool

	pushState
	heartbeatDue atomic.Bool // no push has ended since the last call of Heartbeat
	nextLines    cpu.Word    // the cpu.Lines that Prefetch fetches

	Rank int
	// Heard counts the bytes read from the peer. The receiving half keeps it.
	Heard cpu.Word
	// Pushed is woken after each push, and by Fail.
	Pushed notify.List
	env    *Env
}

// pushState says who is writing an outbox's frames, and who will be next.
type pushState struct {
	pushing bool      // a goroutine is in push, and owns the writers even while mu is free
	writing *writer   // its link is reading its frame right now
	wrote   sync.Cond // signals the end of that
	frames  uint64    // written whole to the main link; deferred ones count as one with the next

	due     Mode // in which a Push is scheduled, or notDue
	blocked bool // the scheduler is calling Retry

	unorderedFirst bool          // flips, so that pairs and unordered transfers share the link
	fillTime       time.Duration // between the last two buffers that filled
	lastFull       time.Duration
	lastPush       time.Duration
	lastHeard      uint64 // Heard, at the last push
}

// NewOutbox returns an outbox with no link. Its first use asks for one.
func NewOutbox(env *Env, rank int) *Outbox {
	o := &Outbox{Rank: rank, env: env, pairs: map[uint64]*Pair{}, between: map[endpoints]*Pair{}}
	o.wrote.L, o.due, o.fillTime = &o.mu, notDue, fillGap
	o.control.init(o, env.ControlBuffers, math.MaxInt64)
	o.Control = Route{Outbox: o, Pair: &o.control, usable: true}
	return o
}

// Attach gives the outbox the write halves of a main link and its lanes. A later
// call replaces the main link, after the frame that is being written.
func (o *Outbox) Attach(checksum bool, links ...transport.Writer) {
	o.mu.Lock()
	switch {
	case o.err != nil:
		for _, l := range links {
			l.CloseWrite()
		}
	case len(o.writers) > 0:
		o.replacements, o.ring = append(o.replacements, links[0]), nil
	default:
		o.checksum = checksum
		for _, l := range links {
			o.writers = append(o.writers, &writer{link: l})
		}
	}
	o.pushAndUnlock(ByInjector)
}

// Fail ends the outbox for good: what is queued is dropped, every transfer ends
// with err, and the links' write halves close. Only the first call counts.
func (o *Outbox) Fail(err error) {
	o.mu.Lock()
	defer o.unlock()
	if o.err != nil {
		return
	}
	o.err, o.ring = err, nil
	o.control.fail(err)
	for _, q := range o.pairs {
		q.fail(err)
	}
	for o.unordered.Len() > 0 {
		o.unordered.Pop().stop(err)
	}
	for o.writing != nil {
		o.wrote.Wait()
	}
	for _, w := range o.writers {
		w.release(err)
		w.closeLink()
	}
	for _, l := range o.replacements {
		l.CloseWrite()
	}
	o.writers, o.replacements, o.active = nil, nil, fifo.Queue[*Pair]{}
	o.Pushed.Wake()
}

// Err returns what Fail was given, or nil.
func (o *Outbox) Err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.err
}

// Drained says whether everything sent so far is with the links.
func (o *Outbox) Drained() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, q := range o.pairs {
		if q.queue.Len() > 0 {
			return false
		}
	}
	return o.writing == nil && o.control.queue.Len() == 0 && o.unordered.Len() == 0 && !slices.ContainsFunc(o.writers, (*writer).unfinished)
}

// Backlog returns about how many bytes wait in the pairs' queues, and in unordered transfers.
func (o *Outbox) Backlog() (queued, unordered int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	queued = o.control.backlog()
	for _, q := range o.pairs {
		queued += q.backlog()
	}
	for i := range o.unordered.Len() {
		unordered += (*o.unordered.At(i)).Size
	}
	return queued, unordered
}

func (o *Outbox) holdsFrame() bool { return slices.ContainsFunc(o.writers, (*writer).holdsFrame) }

// Mailbox returns that of the peer's ring. It returns nil if there is no ring, if
// its bytes need a checksum, or if it is being written just now.
func (o *Outbox) Mailbox() *transport.Mailbox {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ring == nil {
		return nil
	}
	return o.ring.Mailbox()
}

// unlock releases mu, and then tells the transfers that ended under it.
func (o *Outbox) unlock() {
	if len(o.ended) == 0 {
		o.mu.Unlock()
		return
	}
	var room [4]*Transfer
	ended := append(room[:0], o.ended...)
	clear(o.ended)
	o.ended = o.ended[:0]
	o.mu.Unlock()
	for _, t := range ended {
		t.Framer.Done(t.framed, t.err)
	}
}
