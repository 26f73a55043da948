package peer

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// A member's client is a Peer that is in no directory, and whose end is news to nobody. In place of
// a rank it has a negative number, which is never used twice.
type clients struct {
	mu        sync.RWMutex
	byNumber  map[int]*Peer
	places    int // taken by those, and by the ones that are being set up
	ever      int
	dismissed bool // this member takes no more
	// gone has those whose messages still wait. They count against the limit too, or each new
	// connection would bring a new window.
	gone []*dispatch.Inbound
}

// firstClient leaves -1 to stand for no rank.
const firstClient = -2

// ClientSilence is after how many beats without a byte a client and its member give each other up.
const ClientSilence = 13

// AttachClient implements mesh.Clients. It takes no client once this rank has said goodbye,
// or one that has heard that could come straight back.
func (s *Set) AttachClient(link func() (mesh.Connection, error)) error {
	if leaving, _ := s.Leaving(); leaving {
		return errs.Reworded(errs.ErrClosed, "the member is closing")
	}
	number, err := s.clients.takePlace(s.cfg.MaxClients)
	if err != nil {
		return err
	}
	c, err := link()
	if err != nil {
		s.removeClient(number)
		return err
	}
	accepted := s.reader.Do(func() {
		p := s.newPeer(directory.NewEntry(number, 0))
		s.clients.mu.Lock()
		s.clients.byNumber[number] = p
		dismissed := s.clients.dismissed
		s.clients.mu.Unlock()
		p.attach(c, nil)
		if dismissed {
			p.dismiss()
		}
	})
	if !accepted {
		c.Close()
	}
	return nil
}

func (c *clients) takePlace(limit int) (number int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.places+len(c.gone) >= limit {
		c.forgetLocked()
	}
	switch {
	case c.dismissed:
		return 0, errs.Reworded(errs.ErrBusy, "it is leaving its job")
	case c.places+len(c.gone) >= limit:
		return 0, errs.Reworded(errs.ErrBusy, fmt.Sprintf("it has %d clients, which is its Limits.MaxClients", limit))
	}
	c.places, c.ever = c.places+1, c.ever+1
	return firstClient + 1 - c.ever, nil
}

func (c *clients) forgetLocked() {
	c.gone = slices.DeleteFunc(c.gone, func(in *dispatch.Inbound) bool { return !in.Holds() })
}

func (s *Set) removeClient(number int) {
	s.clients.mu.Lock()
	if p := s.clients.byNumber[number]; p != nil && p.inbound.Holds() {
		s.clients.gone = append(s.clients.gone, p.inbound)
	}
	delete(s.clients.byNumber, number)
	s.clients.places--
	s.clients.mu.Unlock()
	s.cfg.Progress.Wake()
}

// client returns a client, or nil once the reader has stopped reading it.
func (s *Set) client(number int) *Peer {
	s.clients.mu.RLock()
	defer s.clients.mu.RUnlock()
	return s.clients.byNumber[number]
}

func (s *Set) allClients() []*Peer {
	s.clients.mu.RLock()
	defer s.clients.mu.RUnlock()
	return slices.Collect(maps.Values(s.clients.byNumber))
}

// Clients returns how many this member has.
func (s *Set) Clients() int {
	s.clients.mu.RLock()
	defer s.clients.mu.RUnlock()
	return s.clients.places
}

// DismissClients takes no more clients, and tells those that are here to finish and go.
func (s *Set) DismissClients() {
	s.clients.mu.Lock()
	s.clients.dismissed = true
	s.clients.mu.Unlock()
	for _, p := range s.allClients() {
		p.dismiss()
	}
}

func (p *Peer) dismiss() {
	_ = p.Outbox.Post(wire.NewHead(wire.Dismiss, 0), nil, nil, xmit.ByInjector) // one that has gone needs none
}

func (p *Peer) isClient() bool { return p.Rank < 0 }

// checkFromClient lets only the records of calls and streams pass.
func checkFromClient(h wire.Head) error {
	switch kind := h.Kind(); {
	case kind >= wire.Message && kind <= wire.Unbind, kind >= wire.StreamKinds:
	case kind == wire.Lookup, kind == wire.Cancel, kind == wire.Receipt, kind == wire.Bye:
	default:
		return wire.Malformed(h, "only a member may send it")
	}
	return nil
}

// checkBacklog follows each read from a client, since only that can make its outbox grow without end.
func (p *Peer) checkBacklog() error {
	if queued, _ := p.Outbox.Backlog(); queued > dispatch.MaxClientBacklog {
		return fmt.Errorf("%w: it has left %d bytes unread", errs.ErrTooLarge, queued)
	}
	return nil
}

// expel tells a client that has broken a rule why it is dropped.
func (p *Peer) expel(cause error) {
	p.set.cfg.Log.Debug("gex: dropping a client", "client", p.Rank, "error", cause)
	_ = p.Outbox.Post(wire.NewHead(wire.Bye, 0), AppendCause(nil, fmt.Errorf("it has dropped this client: %w", cause)), nil, xmit.ByReader) // Fail writes it
}

// beatClients drops the clients that have been silent for too long.
func (s *Set) beatClients() {
	s.clients.mu.Lock()
	s.clients.forgetLocked()
	s.clients.mu.Unlock()
	for _, p := range s.allClients() {
		p.silence++
		if len(p.receivers) > 0 && p.receivers[0].heard {
			p.receivers[0].heard, p.silence = false, 0
		}
		if p.silence >= ClientSilence {
			p.Fail(fmt.Errorf("%w for more than the heartbeat time", errs.ErrSilent))
		}
	}
}
