package member

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/errs"
)

// newsDelay holds back news of a peer that may be alive and spreading its own
// verdict on this rank, so that two ranks that lose their link do not both get
// declared dead.
const newsDelay = 500 * time.Millisecond

// Down reports that the network has lost rank. Later reports are ignored.
func (m *Member) Down(rank int, fate Fate, err error) {
	m.post(func() {
		if !m.isDown(rank) {
			m.lose(rank, fate, err)
		}
	})
}

// lose handles a loss that this rank saw itself. If the peer may still be alive, it
// counts as down here at once, but the others are told only by investigate.
func (m *Member) lose(rank int, fate Fate, err error) {
	switch fate {
	case Finished:
		m.fates[rank] = fate
		m.advanceAll()
	case Exited, Rejected:
		m.declareDead(fate, err, rank)
	default:
		m.expelled = m.expelled || fate == Accuser
		m.setFate(rank, fate)
		m.running.Go(func() { m.investigate(rank, fate, err) })
		m.repairOverlay()
		m.advanceAll()
	}
}

// investigate spreads the news at once if rank has exited, and else after newsDelay.
func (m *Member) investigate(rank int, fate Fate, err error) {
	ctx, cancel := context.WithTimeout(m.ctx, newsDelay)
	defer cancel()
	if fate == Broken && m.network.Gone(ctx, rank) {
		m.post(func() {
			m.confirmExit(rank)
			m.spread(encodeNews(rank, Exited, err))
		})
		return
	}
	<-ctx.Done()
	if fate == Accuser {
		err = fmt.Errorf("it and rank %d have given each other up", m.rank)
	}
	m.post(func() { m.spread(encodeNews(rank, Broken, err)) })
}

// receiveNews handles another rank's report that rank is down. If rank has exited and
// its last records may still be on their way here, they get some time to arrive.
func (m *Member) receiveNews(rank int, fate Fate, err error) {
	if fate == Exited {
		m.confirmExit(rank)
	}
	if fate != Exited || m.isDown(rank) || !m.network.Linked(rank) && !peer.OwesRecords(err, m.rank) {
		m.declareDead(fate, err, rank)
	} else if !m.leaving[rank] {
		// The link will say so too, after the rank's last records.
		m.leaving[rank] = true
		patience := newsDelay
		if errors.Is(err, errs.ErrDeparted) {
			patience += engine.DepartureLinger
		}
		m.running.Go(func() {
			select {
			case <-time.After(patience):
				m.post(func() { m.declareDead(fate, err, rank) })
			case <-m.ctx.Done():
			}
		})
	}
}

// declareDead marks the given ranks as down, unless they are already, and tells
// everyone. It fails all their links before it spreads any news, so that one of them
// that is in fact alive is not told that the others are dead.
func (m *Member) declareDead(fate Fate, err error, ranks ...int) {
	var news [][]byte
	for _, rank := range ranks {
		if m.isDown(rank) {
			continue
		}
		m.setFate(rank, fate)
		record := encodeNews(rank, fate, err)
		if _, contact := m.misses[rank]; contact && fate != Exited {
			m.network.Send(rank, record) // If it was only paused, it learns that it was expelled.
		}
		m.network.Fail(rank, err)
		news = append(news, record)
	}
	if len(news) > 0 {
		m.repairOverlay()
		m.spread(news...)
		m.advanceAll()
	}
}

// setFate records a rank's fate. While this rank may itself have been expelled, a
// peer that has vanished is recorded as Rejected; see maybeExpelled.
func (m *Member) setFate(rank int, fate Fate) {
	if (fate == Exited || fate == Broken) && m.maybeExpelled() {
		fate = Rejected
	}
	m.fates[rank] = fate
}

func (m *Member) confirmExit(rank int) {
	if m.fates[rank] == Broken {
		m.setFate(rank, Exited)
	}
}

// spread sends news to the neighbours, and keeps it for those that come later.
func (m *Member) spread(news ...[]byte) {
	m.news = append(m.news, news...)
	for _, neighbour := range m.neighbours {
		for _, record := range news {
			m.network.Send(neighbour, record)
		}
	}
}

// repairOverlay makes this rank's neighbours the first living ranks at distances of at
// least 1, 2, 4 and so on, and brings new ones up to date. The first of them
// forms a ring, so news reaches every rank whichever have died; the rest get it
// there in a logarithmic number of hops.
func (m *Member) repairOverlay() {
	var neighbours []int
	for step, distance := 1, 1; step < m.size; step *= 2 {
		for distance = max(distance, step); distance < m.size; distance++ {
			rank := (m.rank + distance) % m.size
			if fate := m.fates[rank]; fate == alive || fate == Finished {
				neighbours = append(neighbours, rank)
				break
			}
		}
	}
	neighbours = slices.Compact(neighbours)
	for _, rank := range neighbours {
		if !slices.Contains(m.neighbours, rank) {
			m.network.Send(rank, []byte{pingRecord})
			for _, record := range m.news {
				m.network.Send(rank, record)
			}
		}
	}
	m.neighbours = neighbours
}
