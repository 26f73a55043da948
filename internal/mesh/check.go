package mesh

import (
	"context"
	"errors"

	"github.com/activemsg/activemsg/internal/errs"
)

// Check asks after rank, even one that is down. It returns nil if rank answers,
// ErrGone or a Refusal if it may have exited or closed, and errs.ErrExpelled if it has marked this rank
// down. While rank is silent, Check waits.
func (m *Mesh) Check(ctx context.Context, rank int) error {
	d, err := m.stateOf(rank)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(m.ctx, func() { cancel(errs.ErrClosed) })()
	conn, err := m.dial(ctx, d, request{purpose: forCheck})
	if err == nil {
		conn.Close()
	}
	if errors.Is(err, ErrNotLocal) {
		// A Unix socket that is missing has been closed, if it would be in reach: it is in this
		// namespace, or on this host in a job without TCP, which works only if all are.
		a, err := addressOf(d.entry)
		if err == nil && (m.sharesNetwork(a) || m.withoutTCP() && a.kernel == m.self.kernel) {
			return ErrGone
		}
	}
	return err
}

// Short reports whether the latest dial to rank failed for this process's own lack of
// descriptors or memory, which says nothing of rank.
func (m *Mesh) Short(rank int) bool { return short(m.Obstacle(rank)) }

// Unanswered reports whether rank's host took the latest connection, and rank has not
// answered it. So the path works, and the process is paused, busy or out of descriptors.
func (m *Mesh) Unanswered(rank int) bool {
	d, err := m.stateOf(rank)
	return err == nil && d.unanswered.Load()
}

// Obstacle returns the error of the latest dial to rank, or nil.
func (m *Mesh) Obstacle(rank int) error {
	d, err := m.stateOf(rank)
	if err != nil {
		return nil
	}
	obstacle := d.obstacle.Load()
	if dialer := d.dialer.Load(); obstacle == nil && dialer != nil && !dialer.Reached() {
		return unreached{answers: dialer.Unanswered()} // The first dial is still waiting.
	}
	return obstacle
}
