package member

import (
	"context"
	"sync"

	"github.com/activemsg/activemsg/internal/errs"
)

// subscriptions passes deaths on to the program. A rank dies once, so a channel
// with room for the whole job never makes the runtime wait.
type subscriptions struct {
	life context.Context
	room int

	mu       sync.Mutex
	past     []*errs.PeerError
	channels map[chan *errs.PeerError]struct{}
}

func (s *subscriptions) init(life context.Context, size int) {
	s.life, s.room, s.channels = life, size, map[chan *errs.PeerError]struct{}{}
}

// Subscribe returns a channel of all deaths, past and future, which is closed
// when ctx ends or the runtime closes.
func (s *subscriptions) Subscribe(ctx context.Context) <-chan *errs.PeerError {
	c := make(chan *errs.PeerError, s.room)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, down := range s.past {
		c <- down
	}
	s.channels[c] = struct{}{}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.life, cancel)
	context.AfterFunc(ctx, func() {
		stop()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.channels, c)
		close(c)
	})
	return c
}

func (s *subscriptions) publish(down *errs.PeerError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.past = append(s.past, down)
	for c := range s.channels {
		c <- down
	}
}
