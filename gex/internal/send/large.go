package send

import (
	"context"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// largeMessage is a message on its way through the fragmenter.
type largeMessage struct {
	xmit.Large
	transfer xmit.Transfer
	route    *Route
	to       int
	payload  gather.Cursor
	borrowed bool          // the caller's memory must be free when start returns
	local    completion.ID // whose local stage ends with the transfer

	err   error
	done  atomic.Bool
	ended notify.List
}

func (r *Route) newLarge(to int, payload gather.Cursor, borrowed bool) *largeMessage {
	m := &largeMessage{route: r, to: to, payload: payload, borrowed: borrowed}
	m.transfer = xmit.Transfer{Source: &m.payload, Size: m.payload.Len(), Framer: m}
	return m
}

func (m *largeMessage) start(way *xmit.Route, head wire.Head, id completion.ID, header []byte, spill *xmit.Overflow, mode xmit.Mode) error {
	whole := m.payload
	if m.borrowed {
		mode = xmit.Immediate // what the link takes now needs no copy
	}
	err := way.SendLarge(head, uint64(id), header, &m.transfer, &m.Large, spill, mode)
	if err == nil && m.borrowed {
		m.transfer.Keep(whole)
	}
	return err
}

// Done implements xmit.Framer. A handler never sees a part of a message.
func (m *largeMessage) Done(framed int, err error) {
	if framed < m.transfer.Size {
		m.err = m.route.NotSent(m.to, err)
	} else if err != nil {
		m.err = m.route.failure(m.to, errs.OutcomeUnknown(err))
	}
	m.route.Router.Completions.Local(m.local, m.err)
	m.done.Store(true)
	m.ended.Wake()
}

// sendLarge sends from the caller's memory and waits, or else keeps a copy.
func (r *Route) sendLarge(ctx context.Context, way *xmit.Route, head wire.Head, id completion.ID, header []byte, payload gather.Cursor) error {
	router, to := r.Router, way.Outbox().Rank
	m := r.newLarge(to, payload, router.MustNotWait())
	err := r.Admit(ctx, way, func(spill *xmit.Overflow) error { return m.start(way, head, id, header, spill, xmit.ByReader) })
	if err != nil || m.borrowed {
		return r.NotSent(to, err)
	}
	if err := router.Poller.Wait(ctx, &m.ended, wait.Reason{What: "room for a large message", Rank: to}, m.done.Load); err != nil {
		whole := m.transfer.Cancel(err)
		if !whole {
			return r.NotSent(to, err)
		}
		if gone := way.Outbox().Err(); gone != nil {
			return r.failure(to, errs.OutcomeUnknown(gone))
		}
		return nil // too late: all of it is on its way
	}
	return m.err
}
