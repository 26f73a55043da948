package send

import (
	"context"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/xmit"
)

// largeMessage is a message on its way through the fragmenter.
type largeMessage struct {
	Message
	xmit.Large
	transfer xmit.Transfer
	payload  gather.Cursor
	borrowed bool          // the caller's memory must be free when start returns
	local    completion.ID // whose local stage ends with the transfer

	err   error
	done  atomic.Bool
	ended notify.List
}

func newLarge(message *Message, payload gather.Cursor, borrowed bool) *largeMessage {
	m := &largeMessage{Message: *message, payload: payload, borrowed: borrowed}
	m.transfer = xmit.Transfer{Source: &m.payload, Size: m.payload.Len(), Framer: m}
	return m
}

func (m *largeMessage) start(header []byte, spill xmit.Spill, mode xmit.Mode) error {
	whole := m.payload
	if m.borrowed {
		mode = xmit.Immediate // what the link takes now needs no copy
	}
	err := m.Way.SendLarge(m.Head, uint64(m.ID), header, &m.transfer, &m.Large, spill, mode)
	if err == nil && m.borrowed {
		m.transfer.Keep(whole)
	}
	return err
}

func (m *largeMessage) startWithCredit(ctx context.Context, header []byte, mode xmit.Mode) error {
	return m.Route.withCredit(ctx, m.Way, func() error { return m.start(header, m.Route.spill, mode) })
}

// Done implements xmit.Framer. A handler never sees a part of a message.
func (m *largeMessage) Done(framed int, err error) {
	if to := m.Way.Outbox.Rank; framed < m.transfer.Size {
		m.err = m.Route.NotSent(to, err)
	} else if err != nil {
		m.err = m.Route.failure(to, errs.OutcomeUnknown(err))
	}
	m.Route.Router.Completions.Local(m.local, m.err)
	m.done.Store(true)
	m.ended.Wake()
}

// sendLarge sends from the caller's memory and waits, or else keeps a copy.
func (m *Message) sendLarge(ctx context.Context, header []byte, payload gather.Cursor) error {
	r, to := m.Route, m.Way.Outbox.Rank
	large := newLarge(m, payload, r.Router.MustNotWait())
	if err := large.startWithCredit(ctx, header, xmit.ByReader); err != nil || large.borrowed {
		return r.NotSent(to, err)
	}
	if err := r.wait(ctx, &large.ended, wait.Reason{What: "room for a large message", Rank: to}, large.done.Load); err != nil {
		whole := large.transfer.Cancel(err)
		if !whole {
			return r.NotSent(to, err)
		}
		if gone := m.Way.Outbox.Err(); gone != nil {
			return r.failure(to, errs.OutcomeUnknown(gone))
		}
		return nil // too late: all of it is on its way
	}
	return large.err
}
