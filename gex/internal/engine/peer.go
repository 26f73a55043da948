package engine

import (
	"context"
	"errors"
	"io"
	"syscall"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/xmit"
)

// peer is all that this rank knows of another, or of itself.
type peer struct {
	out       *xmit.Peer
	dialled   atomic.Bool // by either side
	toldBye   atomic.Bool // or will be, behind its queue
	marks     atomic.Pointer[marks]
	path      atomic.Pointer[Path]
	down      atomic.Pointer[errs.PeerError]
	received  cpu.Word // messages and counted records, for quiescence
	messages  cpu.Word
	bytes     cpu.Word // of their payloads
	fragments atomic.Uint64

	// The reader's.
	receivers []*receiver
	flows     map[[2]int]*dispatch.Flow // by source and target endpoint
	replies   map[completion.ID]*reply  // large ones, in part
	// A replacement link is read only once the old one has said Switch.
	replacement *receiver
	switched    bool
}

// inTouch says whether the peer is up, and has a link or is about to get one.
func (p *peer) inTouch() bool {
	return p.down.Load() == nil && (p.dialled.Load() || !p.out.Drained())
}

// Path is how a peer is reached.
type Path struct {
	Transport, Why string
}

// PeerState is a snapshot of the receiving side of a peer.
type PeerState struct {
	Path                        // empty until it is linked
	Dialled                bool // it has a link, or is getting one
	Down                   *errs.PeerError
	Received               uint64 // messages and counted records
	Messages, PayloadBytes uint64
	Fragments              uint64
}

// State describes a rank.
func (e *Engine) State(rank int) PeerState {
	p := e.peers[rank]
	s := PeerState{Dialled: p.dialled.Load(), Down: p.down.Load(), Received: p.received.Load(), Messages: p.messages.Load(), PayloadBytes: p.bytes.Load()}
	s.Fragments = p.fragments.Load()
	if path := p.path.Load(); path != nil {
		s.Path = *path
	}
	return s
}

// Down returns why a rank is gone, or nil.
func (e *Engine) Down(rank int) *errs.PeerError { return e.peers[rank].down.Load() }

// LocalRanks returns the ranks that share this host.
func (e *Engine) LocalRanks(ctx context.Context) ([]int, error) {
	switch err := e.Ready(); {
	case err != nil:
		return nil, err
	case e.MustNotWait():
		return nil, errs.CannotWait("asking the peers")
	case e.Mesh == nil:
		return []int{e.Rank}, nil
	}
	return e.Mesh.Local(ctx)
}

// Connect starts to link to a rank, unless that has been done. Whoever waits for
// a rank calls it, to learn if the rank dies.
func (e *Engine) Connect(rank int) {
	if p := e.peers[rank]; p.dialled.Load() || p.dialled.Swap(true) {
		return
	}
	if rank != e.Rank {
		e.Mesh.Connect(rank)
		return
	}
	e.link(rank, mesh.Connection{Link: transport.NewLoop(min(e.Settings.RingSize, 256*kib)), Transport: "self", Why: "it is this rank"})
}

// link takes a new connection. The reader starts on it before anything is written.
func (e *Engine) link(rank int, c mesh.Connection) {
	p := e.peers[rank]
	p.dialled.Store(true)
	accepted := e.Poller.Do(func() {
		if p.down.Load() != nil || e.state.Load() == closed {
			c.Close()
			return
		}
		checksum := e.Settings.checksums(c.Transport)
		if c.Replaces { // the stream goes on as it began
			checksum = p.receivers[0].checksum
		}
		links := append([]transport.Link{c.Link}, c.Lanes...)
		for i, l := range links {
			r := &receiver{e: e, peer: p, link: l, lane: i > 0, checksum: checksum}
			p.receivers = append(p.receivers, r)
			if r.watch(); c.Replaces && !p.switched {
				p.replacement, r.held = r, true
			}
		}
		p.path.Store(&Path{c.Transport, c.Why}) // first: once the peer hears from this rank, it counts on being linked
		p.out.Attach(checksum, links...)
		e.sayBye(p)
		e.Eased.Wake()
	})
	if !accepted {
		c.Close()
	}
}

// Fail gives a rank up for good, from any goroutine. Every wait that depends on
// it ends with a PeerError that holds cause. Only the first call counts.
func (e *Engine) Fail(rank int, cause error) {
	p := e.peers[rank]
	if errors.Is(cause, io.EOF) || errors.Is(cause, syscall.ECONNRESET) {
		cause = ErrHungUp
	}
	err := &errs.PeerError{Rank: rank, Err: cause}
	if e.state.Load() == closed || p.down.Load() != nil {
		return
	}
	clean := LeftCleanly(cause) || p.toldBye.Load()
	if !clean {
		e.Job.Lost(rank)
	}
	if !p.down.CompareAndSwap(nil, err) {
		return
	}
	if p.path.Load() != nil {
		p.out.Flush() // its last chance to hear why
	}
	var told error = err
	if p.toldBye.Load() {
		told = errs.ErrClosed // the peer hung up because this rank leaves
	}
	p.out.Fail(told)
	e.Completions.FailPeer(rank, errs.OutcomeUnknown(told))
	if e.Mesh != nil && rank != e.Rank {
		e.Mesh.Refuse(rank)
	}
	e.Poller.Do(p.stopReading)
	for _, f := range e.downs {
		f(err, clean)
	}
	e.Eased.Wake()
}

// ErrHungUp is the cause when a peer's side closed the link without a word.
var ErrHungUp = errors.New("it exited or hung up without Close")

func (p *peer) stopReading() {
	for _, r := range p.receivers {
		r.stop()
	}
	for _, f := range p.flows {
		f.Drop()
	}
	p.receivers, p.flows, p.replies = nil, nil, nil
}
