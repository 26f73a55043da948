package engine

import (
	"context"
	"errors"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// Flush waits until the messages sent so far to the ranks are with their links.
// With no ranks it takes all that are linked and up.
func (e *Engine) Flush(ctx context.Context, ranks []int) error {
	if err := e.Ready(); err != nil {
		return err
	}
	if len(ranks) == 0 {
		for rank, p := range e.peers {
			if p.down.Load() == nil && (p.dialled.Load() || !p.out.Drained()) {
				ranks = append(ranks, rank)
			}
		}
	}
	for _, rank := range ranks {
		if err := e.Check(rank); err != nil {
			return err
		}
		if p := e.Peer(rank); !p.Drained() {
			p.Flush()
		}
	}
	if e.MustNotWait() {
		return errs.CannotWait("Flush")
	}
	var failed error
	for _, rank := range ranks {
		err := e.flush(ctx, e.Peer(rank))
		for i := 0; err == nil && i < len(e.flushes); i++ {
			err = e.flushes[i](ctx, rank)
		}
		failed = errors.Join(failed, err)
	}
	return failed
}

func (e *Engine) flush(ctx context.Context, p *xmit.Peer) error {
	if !p.Drained() {
		m := new(marks)
		p.Mark(func() xmit.Framer {
			m.left.Inc()
			return m
		})
		why := poller.Reason{What: "credit or room to flush", Rank: p.Rank}
		if err := e.Wait(ctx, &m.passed, why, func() bool { return m.left.Load() == 0 }); err != nil {
			return err
		}
	}
	return p.Err()
}

// marks counts the marks that are still in a peer's queues.
type marks struct {
	left   atomic.Int32
	passed notify.List
}

func (m *marks) Frame(body []byte, _, _ int) (wire.Head, []byte, int) { return 0, body, 0 }

func (m *marks) Done(int, error) {
	m.left.Dec()
	m.passed.Wake()
}
