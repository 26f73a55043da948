package poller

import (
	"slices"

	"github.com/activemsg/activemsg/internal/fifo"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/poller/internal/pace"
)

// A Receiver is the receiving end of a link. Only the reader calls it.
type Receiver interface {
	// Read takes what has arrived, and says whether anything had.
	Read(*Pass) bool
	// Close closes the link's read half, with cause if the wait set refused it.
	Close(cause error)
}

// links chooses the receiver to read next. Only links with recent traffic are
// polled: rings by a load, and a single socket by reading it. The wait set reports
// the others, so idle peers cost nothing.
type links struct {
	set       *transport.Waitset
	pacer     *pace.Pacer
	receivers map[int32]*receiver
	lastToken int32
	events    []int32
	passes    uint

	rings     []*receiver // the polled ones; the others ring for any bytes
	nextRing  int
	attention transport.Attention // of the polled rings
	unchecked bool                // one of them may hold bytes for which no bell will ring

	ready       fifo.Queue[*receiver] // sockets that had an event
	socket      *receiver             // the polled one
	manySockets bool                  // others have had traffic too
	reads       int                   // of socket in a row, while wake-ups were off
	wakeupsOff  bool                  // arrivals do not wake the parked poller
	// muted says that socket is out of the wait set, and is read in every pass. That
	// is so only while wake-ups are off, so nobody parks for good with it unwatched.
	muted bool
}

type receiver struct {
	Receiver
	links  *links
	token  int32
	ring   *transport.RingReader // nil for a socket
	listed bool                  // in rings, or in ready
	active bool                  // it has had traffic since the last dropIdle
	closed bool
}

// A Watch is a receiver's place with the reader, which alone calls its methods.
type Watch interface {
	// Replace watches another socket for the receiver, whose last has been closed.
	Replace(transport.Link) error
	// Remove closes the receiver.
	Remove()
}

// Add starts to read a link, or with nil a receiver that will get its link by Replace.
// Only the reader calls it: see Do.
func (p *Poller) Add(link transport.Link, from Receiver) Watch {
	l := &p.links
	l.lastToken++
	s := &receiver{Receiver: from, links: l, token: l.lastToken}
	l.receivers[s.token] = s
	if link != nil {
		s.ring = link.RingReader()
		if err := s.Replace(link); err != nil {
			l.remove(s, err)
		}
	}
	return s
}

func (s *receiver) Replace(link transport.Link) error {
	l := s.links
	l.stopPolling(s)
	err := l.set.Add(link, s.token)
	if err == nil {
		l.list(s)
	}
	return err
}

func (s *receiver) Remove() { s.links.remove(s, nil) }

// stopPolling forgets that a socket which is closed, or about to be, is the polled one.
func (l *links) stopPolling(s *receiver) {
	if l.socket == s {
		l.muted = false
		l.pollSocket(nil)
	}
}

func (l *links) remove(s *receiver, cause error) {
	if s.closed {
		return
	}
	s.closed = true
	delete(l.receivers, s.token)
	l.rings = slices.DeleteFunc(l.rings, func(other *receiver) bool { return other == s })
	l.stopPolling(s)
	s.Close(cause)
}

// list has a receiver read soon.
func (l *links) list(s *receiver) {
	switch {
	case s.ring != nil:
		s.ring.Attend(l.attention) // a ring of its bell has reset that
		s.active, l.unchecked = true, true
		if !s.listed {
			l.rings = append(l.rings, s)
		}
	case !s.listed:
		l.ready.Push(s)
	}
	s.listed = true
}

// pollSet lists the receivers that have an event. It is a system call.
func (l *links) pollSet() {
	l.events = l.set.Poll(l.events[:0])
	for _, token := range l.events {
		if s := l.receivers[token]; s != nil {
			l.list(s)
		}
	}
}

// read reads one receiver that has something, if it finds one. Sockets and rings go
// first in turn.
func (l *links) read(pass *Pass) bool {
	sockets := l.socket != nil || l.ready.Len() > 0 || l.set.Signalled()
	l.passes++
	if sockets && l.passes%2 == 0 && l.readSocket(pass) {
		return true
	}
	if looks := l.pacer.Looks(); looks > 1 && len(l.rings) == 1 && !sockets {
		s := l.rings[0]
		s.ring.Watch(looks)
		found := s.Read(pass)
		s.active = s.active || found
		return found
	}
	for range l.rings {
		l.nextRing++
		if l.nextRing >= len(l.rings) {
			l.nextRing = 0
		}
		if s := l.rings[l.nextRing]; s.ring.Pending() {
			s.active = true
			s.Read(pass)
			return true
		}
	}
	return sockets && l.passes%2 == 1 && l.readSocket(pass)
}

func (l *links) readSocket(pass *Pass) bool {
	if l.ready.Len() == 0 {
		ask := l.socket == nil || l.manySockets || !l.muted && l.passes%16 == 0 || l.set.Signalled()
		if ask {
			l.pollSet()
		}
		if !ask || l.muted {
			l.list(l.socket)
		}
	}
	for l.ready.Len() > 0 {
		s := l.ready.Pop()
		s.listed = false
		if !s.closed && s.Read(pass) {
			l.noteTraffic(s)
			return true
		}
	}
	return false
}

// noteTraffic makes s the polled socket.
func (l *links) noteTraffic(s *receiver) {
	if s.closed {
		return
	}
	if l.socket != s {
		l.manySockets = l.manySockets || l.socket != nil
		l.pollSocket(s)
	}
	s.active = true
	l.reads++
	if pace.WorthMuting(l.reads) && !l.muted && l.wakeupsOff && !l.manySockets {
		l.muted = true
		_ = l.set.Mute(s.token, true) // at worst it is still watched
	}
}

func (l *links) pollSocket(s *receiver) {
	l.unmute()
	l.socket, l.pacer.Socket = s, s != nil
}

func (l *links) unmute() {
	l.reads = 0
	if l.muted {
		l.muted = false
		if err := l.set.Mute(l.socket.token, false); err != nil {
			l.remove(l.socket, err)
		}
	}
}

// setWakeups sets whether arrivals wake the parked poller's thread, which is a waste
// while another reader spins.
func (l *links) setWakeups(on bool) {
	if l.wakeupsOff != on {
		return
	}
	l.wakeupsOff = !on
	if on {
		l.unmute()
	}
	l.set.SetWakeups(on)
}

// attend sets which bytes ring the bells of the polled rings.
func (l *links) attend(a transport.Attention) {
	if a == l.attention {
		return
	}
	l.unchecked = l.unchecked || a > l.attention
	l.attention = a
	for _, s := range l.rings {
		s.ring.Attend(a)
	}
}

// arm is attend for a reader that leaves. It says whether something came too early to ring.
func (l *links) arm(a transport.Attention) (pending bool) {
	l.attend(a)
	if l.unchecked {
		l.unchecked = slices.ContainsFunc(l.rings, func(s *receiver) bool { return s.ring.Pending() })
	}
	return l.unchecked || l.ready.Len() > 0
}

// dropIdle stops polling the links that have had no traffic since the last call.
func (l *links) dropIdle() {
	l.manySockets = false
	if s := l.socket; s != nil && s.active {
		s.active = false
	} else {
		l.pollSocket(nil)
	}
	if !slices.ContainsFunc(l.rings, func(s *receiver) bool { return s.active }) {
		return // they are in nobody's way, and a ring that is not polled costs its writer a system call
	}
	l.rings = slices.DeleteFunc(l.rings, func(s *receiver) bool {
		if s.active {
			s.active = false
			return false
		}
		s.ring.Attend(transport.Any)
		s.listed = s.ring.Pending()
		return !s.listed
	})
}
