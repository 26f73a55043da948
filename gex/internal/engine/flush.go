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
			if p.inTouch() {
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
		err := e.flush(ctx, e.peers[rank])
		for i := 0; err == nil && i < len(e.flushes); i++ {
			err = e.flushes[i](ctx, rank)
		}
		failed = errors.Join(failed, err)
	}
	return failed
}

// flush waits until what is queued for p now is with the link. A peer has one
// set of marks at a time, which its callers share, so that those who give up on
// a stalled peer leave nothing to pile up.
func (e *Engine) flush(ctx context.Context, p *peer) error {
	if p.out.Drained() {
		return p.out.Err()
	}
	earlier := p.marks.Load() // which may lie ahead of the caller's messages
	if earlier != nil {
		if err := e.awaitMarks(ctx, p, earlier); err != nil {
			return err
		}
	}
	m := new(marks)
	m.left.Store(1) // until all are placed
	if p.marks.CompareAndSwap(earlier, m) {
		p.out.Mark(func() xmit.Framer {
			m.left.Inc()
			return m
		})
		m.Done(0, nil)
	} else {
		m = p.marks.Load()
	}
	if err := e.awaitMarks(ctx, p, m); err != nil {
		return err
	}
	return p.out.Err()
}

func (e *Engine) awaitMarks(ctx context.Context, p *peer, m *marks) error {
	why := poller.Reason{What: "credit or room to flush", Rank: p.out.Rank}
	return e.Wait(ctx, &m.passed, why, func() bool { return m.left.Load() == 0 })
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
