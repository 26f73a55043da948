package poller

import (
	"slices"

	"github.com/activemsg/activemsg/internal/fifo"
	"github.com/activemsg/activemsg/internal/transport"
)

// links is the reader's view of its sources. Only the active ones are polled:
// hot rings by a load, and a lone busy socket by reading it. The wait set
// speaks for the others, so idle peers cost nothing. A socket is muted only while
// the gate is shut, so nobody parks for good without the set watching it.
type links struct {
	sources   map[int32]*source
	lastToken int32
	events    []int32

	hot       []*source
	nextHot   int
	attention transport.Attention // of the hot rings; the others ring for any bytes
	reheated  bool                // a hot ring's bell has rung, which resets its attention

	due         fifo.Queue[*source] // sockets that had an event
	socket      *source             // the last one with traffic, until it cools
	manySockets bool
	gateShut    bool
	reads       int  // of socket, since it became that or the gate was open
	muted       bool // socket, which is then read in every pass
	passes      uint
}

type source struct {
	Source
	token            int32
	ring             *transport.Ring // nil for a socket
	listed           bool            // in hot, or in due
	active, finished bool
}

// Add starts to read a link. Only the reader calls it: see Do. It returns a
// function, also the reader's, that closes the source.
func (p *Poller) Add(l transport.Link, from Source) (remove func()) {
	p.lastToken++
	s := &source{Source: from, token: p.lastToken}
	s.ring, _ = l.(*transport.Ring)
	if err := p.set.Add(l, s.token); err != nil {
		s.Close(err)
		return func() {}
	}
	p.sources[s.token] = s
	p.list(s)
	return func() { p.remove(s, nil) }
}

func (p *Poller) remove(s *source, cause error) {
	if s.finished {
		return
	}
	s.finished = true
	delete(p.sources, s.token)
	p.hot = slices.DeleteFunc(p.hot, func(h *source) bool { return h == s })
	if p.socket == s {
		p.socket, p.muted, p.reads = nil, false, 0
	}
	s.Close(cause)
}

func (p *Poller) list(s *source) {
	switch {
	case s.ring != nil:
		s.ring.Attend(p.attention)
		s.active, p.reheated = true, true
		if !s.listed {
			p.hot = append(p.hot, s)
		}
	case !s.listed:
		p.due.Push(s)
	}
	s.listed = true
}

// look asks the wait set, which is a system call.
func (p *Poller) look() {
	p.events = p.set.Poll(p.events[:0])
	for _, token := range p.events {
		if s := p.sources[token]; s != nil {
			p.list(s)
		}
	}
}

// pass does what is waiting to be done, up to one read that finds something.
func (p *Poller) pass(t *Turn) (progress bool) {
	if p.changed.Load() {
		p.applyChanges()
	}
	if p.anyReady.Load() {
		progress = p.pushReady(true)
	}
	if p.anyCritical() {
		progress = p.retry(false) || progress
	}
	// Sockets and rings go first in turn.
	sockets := p.socket != nil || p.due.Len() > 0 || p.set.Signalled()
	if p.passes++; sockets && p.passes%2 == 0 && p.readSockets(t) {
		return true
	}
	if len(p.hot) == 1 && !sockets && !progress && !p.sharing {
		s := p.hot[0]
		if !s.ring.Stare() {
			return false
		}
		s.active = true
		s.Read(t)
		return true
	}
	for range p.hot {
		if p.nextHot++; p.nextHot >= len(p.hot) {
			p.nextHot = 0
		}
		if s := p.hot[p.nextHot]; s.ring.Pending() {
			s.active = true
			s.Read(t)
			return true
		}
	}
	return sockets && p.passes%2 == 1 && p.readSockets(t) || progress
}

func (p *Poller) readSockets(t *Turn) bool {
	if p.due.Len() == 0 {
		look := p.socket == nil || p.manySockets || !p.muted && p.passes%16 == 0 || p.set.Signalled()
		if look {
			p.look()
		}
		if !look || p.muted {
			p.list(p.socket)
		}
	}
	for p.due.Len() > 0 {
		s := p.due.Pop()
		if s.listed = false; s.finished || !s.Read(t) {
			continue
		}
		if !s.finished {
			p.heat(s)
		}
		return true
	}
	return false
}

// muteAfter reads of one socket in a row are worth two system calls to mute it.
const muteAfter = 32

// heat notes traffic on a socket.
func (p *Poller) heat(s *source) {
	if p.socket != s {
		p.manySockets = p.manySockets || p.socket != nil
		p.unmute()
	}
	p.socket, s.active = s, true
	if p.reads++; p.reads >= muteAfter && !p.muted && p.gateShut && !p.manySockets {
		p.muted = true
		_ = p.set.Mute(s.token, true) // at worst it is still watched
	}
}

func (p *Poller) unmute() {
	if p.reads = 0; p.muted {
		p.muted = false
		if err := p.set.Mute(p.socket.token, false); err != nil {
			p.remove(p.socket, err)
		}
	}
}

func (p *Poller) attend(a transport.Attention) {
	if a == p.attention {
		return
	}
	p.reheated = p.reheated || a > p.attention
	p.attention = a
	for _, s := range p.hot {
		s.ring.Attend(a)
	}
}

// gate keeps packets from waking the poller's thread while a reader spins.
func (p *Poller) gate(shut bool) {
	if shut != p.gateShut {
		if p.gateShut = shut; !shut {
			p.unmute()
		}
		p.set.Gate(!shut)
	}
}

// rest arms the links, and says whether something came too early to ring.
func (p *Poller) rest(alert bool) (pending bool) {
	if alert {
		p.attend(transport.Any)
	} else {
		p.attend(transport.Urgent)
	}
	if p.reheated {
		pending = slices.ContainsFunc(p.hot, func(s *source) bool { return s.ring.Pending() })
		p.reheated = pending
	}
	return pending || p.due.Len() > 0
}

// cool stops polling the links that had no traffic since the last call.
func (p *Poller) cool() {
	if p.manySockets = false; p.socket != nil {
		if s := p.socket; s.active {
			s.active = false
		} else {
			p.unmute()
			p.socket = nil
		}
	}
	if !slices.ContainsFunc(p.hot, func(s *source) bool { return s.active }) {
		return // they are in nobody's way, and a cold ring costs its writer a system call
	}
	p.hot = slices.DeleteFunc(p.hot, func(s *source) bool {
		if s.active {
			s.active = false
			return false
		}
		s.ring.Attend(transport.Any)
		s.listed = s.ring.Pending()
		return !s.listed
	})
}
