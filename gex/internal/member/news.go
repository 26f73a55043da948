package member

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/internal/errs"
)

// holdBack delays news of a peer that may be alive and spreading its own
// verdict on this rank, so that one quarrel does not cost the job both ranks.
const holdBack = 500 * time.Millisecond

// Down reports that the network has lost rank. Later reports are ignored.
func (m *Member) Down(rank int, fate Fate, err error) {
	m.post(func() {
		if !m.isDown(rank) {
			m.lose(rank, fate, err)
		}
	})
}

func (m *Member) lose(rank int, fate Fate, err error) {
	switch fate {
	case Finished:
		m.fates[rank] = fate
		m.advanceAll()
	case Exited, Rejected:
		m.condemn(fate, err, rank)
	default:
		m.accused = m.accused || fate == Accuser
		m.setFate(rank, fate)
		m.running.Go(func() { m.investigate(rank, fate, err) })
		m.mend()
		m.advanceAll()
	}
}

// investigate spreads the news at once if rank has exited, and else after holdBack.
func (m *Member) investigate(rank int, fate Fate, err error) {
	ctx, cancel := context.WithTimeout(m.ctx, holdBack)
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

func (m *Member) hear(rank int, fate Fate, err error) {
	if fate == Exited {
		m.confirmExit(rank)
	}
	if fate != Exited || m.isDown(rank) || !m.network.Linked(rank) && !engine.OwesRecords(err, m.rank) {
		m.condemn(fate, err, rank)
	} else if !m.leaving[rank] {
		// The link will say so too, after the rank's last records.
		m.leaving[rank] = true
		patience := holdBack
		if errors.Is(err, errs.ErrDeparted) {
			patience += engine.DepartureLinger
		}
		m.running.Go(func() {
			select {
			case <-time.After(patience):
				m.post(func() { m.condemn(fate, err, rank) })
			case <-m.ctx.Done():
			}
		})
	}
}

// condemn gives up those of ranks that were alive, and tells everyone. It fails
// them all first, lest one that can still hear be told of the others.
func (m *Member) condemn(fate Fate, err error, ranks ...int) {
	var news [][]byte
	for _, rank := range ranks {
		if m.isDown(rank) {
			continue
		}
		m.setFate(rank, fate)
		record := encodeNews(rank, fate, err)
		if _, contact := m.misses[rank]; contact && fate != Exited {
			m.network.Send(rank, record) // for it to read if it returns
		}
		m.network.Fail(rank, err)
		news = append(news, record)
	}
	if len(news) > 0 {
		m.mend()
		m.spread(news...)
		m.advanceAll()
	}
}

func (m *Member) setFate(rank int, fate Fate) {
	if (fate == Exited || fate == Broken) && m.inDoubt() {
		fate = Rejected
	}
	m.fates[rank] = fate
}

func (m *Member) confirmExit(rank int) {
	if m.fates[rank] == Broken {
		m.setFate(rank, Exited)
	}
}

func (m *Member) spread(news ...[]byte) {
	m.news = append(m.news, news...)
	for _, neighbour := range m.neighbours {
		for _, record := range news {
			m.network.Send(neighbour, record)
		}
	}
}

// mend makes this rank's neighbours the first living ranks at distances of at
// least 1, 2, 4 and so on, and brings new ones up to date. The first of them
// forms a ring, so news reaches every rank whichever have died; the rest get it
// there in a logarithmic number of hops.
func (m *Member) mend() {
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
