package peer

import (
	"errors"
	"fmt"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/resume"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
)

// A stream confirms what it receives at every beat, and at least half a window at a time, within
// these bounds. Credit comes back more often, so receipts seldom need a write of their own: any frame
// may carry one for a sixteenth of that. It keeps at most leastKept, or four windows if that is more.
const (
	leastReceipt, mostReceipt = 4 << 10, 2 << 20
	leastKept                 = 16 << 20
)

// stream is one of a peer's TCP links. It carries out what its dialler decides.
// Only the reader changes it.
type stream struct {
	*resume.Stream
	*receiver
	number  int // 0 for the main link, and else the lane's
	dialler resume.Dialler
	highest atomic.Uint64 // the dialler's, for handshakes

	nextReceipt uint64 // the offset at which the outbox is next told
	used        bool   // a connection has brought bytes
	fresh       bool   // the present one has not
	why         error  // the last one was given up
}

var errReplaced = errors.New("it was silent, or broke at the other end")

// newStreams makes a peer's TCP links, which have no connections yet.
func (p *Peer) newStreams(count int) []*stream {
	s, streams := p.set, make([]*stream, count)
	for i := range streams {
		t := &stream{number: i, why: errReplaced}
		t.Stream = resume.NewStream(s.cfg.Buffers, max(s.leastKept, 4*s.cfg.Window), func(c transport.Link, err error) {
			s.reader.Do(func() {
				if t.Uses(c) {
					t.broke(err)
				}
			})
		})
		streams[i] = t
	}
	p.streams.Store(&streams)
	return streams
}

// allStreams returns the peer's TCP links, if it has any.
func (p *Peer) allStreams() []*stream {
	if streams := p.streams.Load(); streams != nil {
		return *streams
	}
	return nil
}

// Position implements mesh.Streams.
func (s *Set) Position(rank, lane int) resume.Position {
	if streams := s.Get(rank).allStreams(); lane < len(streams) {
		return resume.Position{Attempt: streams[lane].highest.Load(), Received: streams[lane].Received()}
	}
	return resume.Position{}
}

// CheckOffset implements mesh.Streams.
func (s *Set) CheckOffset(rank, lane int, offset uint64) error {
	streams := s.Get(rank).allStreams()
	if lane >= len(streams) {
		return fmt.Errorf("rank %d has no lane %d to rank %d", s.cfg.Rank, lane, rank)
	}
	return streams[lane].Check(offset)
}

// Offer implements mesh.Streams.
func (s *Set) Offer(rank, lane int, c resume.Connection) {
	t := s.Get(rank).allStreams()[lane]
	accepted := s.reader.Do(func() { t.offer(c) })
	if !accepted {
		c.Link.Close()
	}
}

func (t *stream) offer(c resume.Connection) {
	if t.receiver == nil || t.stopped || !t.dialler.Offer(c) {
		c.Link.Close()
		return
	}
	t.highest.Store(t.dialler.Highest())
	t.Suspend()
	// The link is watched before it is written to.
	err := t.watch.Replace(c.Link)
	if err != nil {
		c.Link.Close()
	} else {
		err = t.Replace(c)
	}
	if err != nil {
		t.broke(err)
		return
	}
	t.fresh = true
	t.setState(Up)
	t.confirm() // its frame has the stream send again what the peer lacks
}

// broke gives up the connection, and sees to a new one.
func (t *stream) broke(err error) {
	t.Suspend()
	t.why = err
	t.setState(Suspended)
	t.act(t.dialler.Broke())
}

func (t *stream) setState(state State) {
	if t.number == 0 {
		t.peer.state.Store(int32(state))
		t.peer.set.cfg.Progress.Wake()
	}
}

func (t *stream) act(a resume.Action) {
	s, rank := t.peer.set, t.peer.Rank
	switch {
	case t.stopped:
	case a.Dial != 0:
		t.highest.Store(a.Dial)
		s.cfg.Redial(rank, t.number, resume.Position{Attempt: a.Dial, Received: t.Received()}, func(err error) {
			s.reader.Do(func() { t.dialEnded(err) })
		})
	case a.Wait != 0:
		s.after(a.Wait, func() { s.reader.Do(func() { t.act(t.dialler.Waited()) }) })
	}
}

// dialEnded draws conclusions from a failed dial only on the main link, and only if it
// has no connection: one that works may still bring the peer's last words.
func (t *stream) dialEnded(err error) {
	p := t.peer
	_, refusal := errors.AsType[*mesh.Refusal](err)
	switch {
	case t.stopped, t.number != 0 || !t.Uses(nil) && !t.dialler.Silent():
	case refusal && !p.toldBye.Load():
		p.set.Refused(p.Rank, err)
	case refusal, errors.Is(err, mesh.ErrGone), errors.Is(err, errs.ErrExpelled):
		p.Fail(err)
	}
	t.act(t.dialler.DialEnded())
}

// Refused says that a rank's host has refused a connection, with a *mesh.Refusal. A firewall
// may have answered for it, so the rank stays as it is, and is dialled again.
//
// A rank that has never been reached or linked may be about to dial this one, so its refusal
// counts only as silence. If it has exited, the rank before it says so, since Join links the
// two. Only once that one is down too may there be no other sign.
func (s *Set) Refused(rank int, err error) {
	size := s.cfg.Directory.Size()
	watched := s.cfg.Directory.Get((rank+size-1)%size).Down() == nil
	if errors.Is(err, mesh.ErrGone) || s.Get(rank).Path().Transport != "" || !watched {
		s.refused(rank, err)
	}
}

// heard follows each read that has brought bytes.
func (t *stream) heard() {
	t.dialler.Heard()
	if t.fresh {
		if p := t.peer; t.used {
			p.reconnects.Add(1)
			p.set.cfg.Log.Info("gex: a connection was lost and made again; nothing was lost", "peer", p.Rank, "lane", t.number, "why", t.why)
		}
		t.fresh, t.used, t.why = false, true, errReplaced
	}
	if t.Received() >= t.nextReceipt {
		worth := uint64(min(max(t.peer.set.cfg.Window/2, leastReceipt), mostReceipt))
		t.nextReceipt = t.Received() + worth/16
		t.peer.Outbox.Confirm(t.number, t.Received(), worth)
	}
}

func (t *stream) confirm() { t.peer.Outbox.Confirm(t.number, t.Received(), 0) }

// takeReceipt takes a Receipt record.
func (t *stream) takeReceipt(h wire.Head, received uint64) error {
	if !t.Confirm(received) {
		return wire.Malformed(h, "it confirms bytes that were never sent")
	}
	if h.Tag()&wire.ReceiptWanted != 0 {
		t.confirm()
	}
	t.peer.Outbox.Confirmed()
	return nil
}
