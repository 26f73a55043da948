package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/gex/internal/quiesce"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wait"
)

// MayQuiesce says why the caller cannot wait for quiescence, if it cannot.
func (e *Engine) MayQuiesce() error {
	if e.MustNotWait() || e.Dispatcher.InTask() {
		return fmt.Errorf("%w: it waits for every handler, callback, writer and Runtime.Go goroutine, so none of them may call it", errs.ErrWouldDeadlock)
	}
	return e.Ready()
}

// AwaitClients waits until this member's clients, which have been dismissed, have gone.
func (e *Engine) AwaitClients(ctx context.Context) error {
	return e.Wait(ctx, &e.Progress, wait.Reason{What: "the end of the calls and streams of its clients", Rank: -1}, func() bool { return e.Peers.Clients() == 0 })
}

// Quiesce returns when no message between the members is unhandled and none of
// them has work. It returns a check for messages that were sent too late to be
// waited for. lacks says whether a member has gone.
func (e *Engine) Quiesce(ctx context.Context, ranks []int, lacks func() bool, detector *quiesce.Detector, closing bool) (late func() bool, err error) {
	members := e.peersOf(ranks)
	last, err := detector.Run(ctx, closing, func(ctx context.Context) (quiesce.Counts, error) {
		// With a member down, the sum will fail and say so.
		err := e.Wait(ctx, &e.Progress, wait.Reason{What: FallingIdle + ":", Rank: -1, Detail: LocalWork{e}}, func() bool {
			return e.count(nil).Idle() || lacks()
		})
		return e.count(members), err
	})
	return func() bool { return e.count(members)[quiesce.Sent] != last[quiesce.Sent] }, err
}

// AwaitIdle waits until this rank has no work, and all that it has sent is with the links.
func (e *Engine) AwaitIdle(ctx context.Context) error {
	idle := func() bool { return e.count(nil).Idle() && e.Dispatcher.ClientLoad() == 0 }
	for {
		if err := e.Wait(ctx, &e.Progress, wait.Reason{What: FallingIdle + ":", Rank: -1, Detail: LocalWork{e}}, idle); err != nil {
			return err
		}
		inTouch := e.peersOf(e.Peers.InTouch())
		before := e.count(inTouch)
		for _, p := range inTouch {
			if p.Flush(ctx) != nil && p.Down() == nil {
				return fmt.Errorf("flushing the messages to rank %d: %w", p.Rank, cmp.Or(ctx.Err(), errs.ErrClosed))
			}
		}
		own := e.count(e.peersOf([]int{e.Rank}))
		if before.Idle() && before == e.count(e.peersOf(e.Peers.InTouch())) && own[quiesce.Sent] == own[quiesce.Received] {
			return nil
		}
	}
}

func (e *Engine) peersOf(ranks []int) []*peer.Peer {
	peers := make([]*peer.Peer, len(ranks))
	for i, rank := range ranks {
		peers[i] = e.Peers.Get(rank)
	}
	return peers
}

// count samples in the order in which work moves on, so that none is missed.
func (e *Engine) count(members []*peer.Peer) (c quiesce.Counts) {
	for _, p := range members {
		c[quiesce.Received] += p.Received().Counted
	}
	c[quiesce.Pending] = uint64(e.Completions.Len())
	callbacks, everCallbacks := e.Completer.Load()
	busy, everTasks := e.Dispatcher.Load()
	c[quiesce.Queued], c[quiesce.Started] = callbacks+busy, everCallbacks+everTasks
	for _, p := range members {
		c[quiesce.Sent] += p.Outbox.Stats().Sent
	}
	return c
}
