package peer

import (
	"errors"
	"io"
	"syscall"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/resume"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/xmit"
)

// State is where a peer is in its life.
type State int32

// The states.
const (
	Idle       State = iota // neither side has had anything to send
	Connecting              // it has no link yet, and its outbox queues
	Up                      // it has a link
	Suspended               // its main TCP link has lost its connection, and its outbox queues
	Closed                  // the directory says that it is down
)

// Peer is all that this rank shares with one incarnation of a rank.
type Peer struct {
	*directory.Entry
	Outbox *xmit.Outbox

	set     *Set
	state   atomic.Int32 // never Closed, which only the directory records
	path    atomic.Pointer[Path]
	streams atomic.Pointer[[]*stream] // its TCP links; set once
	toldBye atomic.Bool               // or will be, behind its queues
	ended   chan struct{}             // closed when Fail has done its work

	heardOutOfBand atomic.Bool // since the last beat

	// Only the reader changes the rest.
	received   cpu.Word // messages and counted records, for quiescence
	fragments  cpu.Word
	reconnects cpu.Word
	silence    int // the beats since its main link was heard
	inbound    *dispatch.Inbound
	replies    map[completion.ID]*reply // large ones that have come in part
	receivers  []*receiver              // one for each link
	// The stream goes over one main link after another. Each but the last ends with a
	// Switch record, and the next is not read before that.
	mainLinks, switches int
}

// Path is how a peer is reached.
type Path struct {
	Transport, Why string
}

// State returns the peer's state.
func (p *Peer) State() State {
	if p.Down() != nil {
		return Closed
	}
	return State(p.state.Load())
}

// Path returns how the peer is or was reached. It is empty until there is a link.
func (p *Peer) Path() Path { return *p.path.Load() }

// Received counts what has come from a peer.
type Received struct {
	Counted                uint64 // messages and counted records, for quiescence
	Messages, PayloadBytes uint64
	Fragments              uint64
	Reconnects             uint64 // connections that have taken the place of others
}

// Received returns the peer's counters.
func (p *Peer) Received() Received {
	return Received{p.received.Load(), p.inbound.Messages.Load(), p.inbound.Bytes.Load(), p.fragments.Load(), p.reconnects.Load()}
}

// ToldBye says whether this rank has told the peer that it leaves.
func (p *Peer) ToldBye() bool { return p.toldBye.Load() }

// inTouch says whether the peer lives, and has a link or is about to get one.
func (p *Peer) inTouch() bool {
	state := p.State()
	return state != Closed && (state != Idle || !p.Outbox.Drained())
}

// Connect starts to link to a rank, unless that has been done. Whoever waits for
// a rank calls it, to learn if the rank dies.
func (s *Set) Connect(rank int) {
	if p := s.Get(rank); p.State() == Idle && p.state.CompareAndSwap(int32(Idle), int32(Connecting)) {
		s.cfg.Dial(rank)
	}
}

// Attach gives a peer its links, whichever side dialled. TCP links get their connections
// afterwards, from Offer.
func (s *Set) Attach(rank int, c mesh.Connection) {
	p := s.Get(rank)
	p.state.CompareAndSwap(int32(Idle), int32(Connecting))
	var streams []*stream
	if c.Link == nil {
		streams = p.newStreams(c.Streams)
	}
	accepted := s.reader.Do(func() { p.attach(c, streams) })
	if !accepted {
		c.Close()
	}
}

// attach runs on the reader, which starts on the links before anything is written.
func (p *Peer) attach(c mesh.Connection, streams []*stream) {
	s := p.set
	if p.Down() != nil || s.phase.Load() == closed {
		c.Close()
		return
	}
	if c.Replaces {
		c.Checksum = p.receivers[0].checksum // the stream goes on as it began
	}
	var writers []transport.Writer
	add := func(in transport.Reader, out transport.Writer, t *stream) *receiver {
		r := &receiver{peer: p, link: s.faults.Reader(in, p.Rank), stream: t, lane: len(writers) > 0, checksum: c.Checksum, after: p.mainLinks}
		r.watch = s.reader.Add(c.Link, r)
		p.receivers, writers = append(p.receivers, r), append(writers, s.faults.Writer(out))
		return r
	}
	if c.Link != nil {
		add(c.Link, c.Link, nil)
	}
	for _, t := range streams {
		t.receiver = add(t.Stream, t.Stream, t)
		var first resume.Action
		t.dialler, first = resume.NewDialler(s.cfg.Rank < p.Rank, c.Dialled && t.lane, s.cfg.Beat)
		t.act(first)
	}
	p.mainLinks++
	// Once the peer hears from this rank it counts on being linked, so these come first.
	p.path.Store(&Path{c.Transport, c.Why})
	if c.Link != nil {
		p.state.Store(int32(Up))
	}
	p.Outbox.Attach(c.Checksum, writers...)
	p.sayBye()
	s.cfg.Progress.Wake()
}

func isHangUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }

// errHungUp is the cause when a peer's side closed the link without a word.
var errHungUp = errors.New("it exited or hung up without Close")

// errHeardBye is the cause when that is its answer to this rank's goodbye.
var errHeardBye = errors.New("it has hung up, since this rank is leaving")

// Fail gives a rank up for good, from any goroutine. It marks the rank down in the
// directory, and ends every wait that depends on it with a PeerError that holds
// cause. Only the first call counts.
func (s *Set) Fail(rank int, cause error) { s.Get(rank).Fail(cause) }

// Fail is Set.Fail for this incarnation alone.
func (p *Peer) Fail(cause error) {
	s, rank := p.set, p.Rank
	if s.phase.Load() == closed || p.Down() != nil {
		return
	}
	if isHangUp(cause) {
		cause = errHungUp
		if p.toldBye.Load() {
			cause = errHeardBye
		}
	}
	clean := errors.Is(cause, errs.ErrFinished) || p.toldBye.Load()
	if !clean && !p.isClient() {
		s.cfg.Lost(rank)
	}
	first := p.MarkDown(cause)
	if !first {
		return
	}
	if p.state.Load() == int32(Up) {
		p.Outbox.Flush() // this is its last chance to hear why
	}
	var err error = p.Down()
	if p.toldBye.Load() {
		err = errs.ErrClosed // the peer hung up because this rank leaves
	}
	p.Outbox.Fail(err)
	if p.isClient() {
		s.reader.Do(func() {
			p.stopReading()
			s.removeClient(rank)
		})
		return
	}
	s.cfg.Completions.FailPeer(rank, errs.OutcomeUnknown(err))
	s.reader.Do(p.stopReading)
	for _, f := range s.downs {
		f(p.Down(), clean)
	}
	close(p.ended)
	s.cfg.Progress.Wake()
}

func (p *Peer) stopReading() {
	for _, r := range p.receivers {
		r.watch.Remove()
	}
	p.inbound.Close(p.Down())
	p.receivers, p.replies = nil, nil
}
