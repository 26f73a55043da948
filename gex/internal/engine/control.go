package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
)

// takeControl takes a record that is neither a small message nor a fragment.
func (r *receiver) takeControl(h wire.Head, body []byte) (err error) {
	e, from := r.e, r.peer.out.Rank
	switch kind := h.Kind(); {
	case kind >= wire.MemoryKinds && kind < wire.Kinds && e.records[kind] != nil:
		err = e.records[kind](from, h, body)
	case kind == wire.Reply && len(body) >= 8:
		r.takeReply(body)
	case kind == wire.Ack:
		for i := range len(body) / 8 {
			e.Completions.Remote(from, completion.ID(wire.Word(body, i)), completion.Result{})
		}
	case kind == wire.Failure && len(body) > 8 && len(body) > 9+int(body[8]):
		r.takeFailure(h, body)
	case (kind == wire.Credit || kind == wire.Grant) && len(body) == 8:
		err = r.takeCredit(h, wire.Word(body, 0))
	case kind == wire.Open:
		if err = r.follow(h); err == nil {
			err = r.flow.Open(h, r.handler, r.prefix, body)
		}
	case kind == wire.Drop:
		if err = r.follow(h.With(wire.Tracked)); err == nil && r.flow.Drop() {
			r.counted++
		}
	case kind == wire.Switch:
		r.switchLink()
	case kind == wire.Bye:
		err = hearBye(body)
	default:
		err = wire.Malformed(h, "no such kind, or cut short")
	}
	if h.Has(wire.Counted) {
		r.counted++
	}
	// Heartbeats are no reason to spin.
	r.turn.Served = r.turn.Served || !h.Has(wire.Quiet) && h.Kind() < wire.MemberKinds
	return err
}

func (r *receiver) takeReply(body []byte) {
	r.e.Completions.Remote(r.peer.out.Rank, completion.ID(wire.Word(body, 0)), completion.Result{Data: body[8:]})
}

func (r *receiver) takeCredit(h wire.Head, word uint64) error {
	if !r.e.Dispatcher.HasEndpoints(h.Source(), h.Tag()) || h.Kind() == wire.Credit && word > 4*gib {
		return wire.Malformed(h, "no such pair or amount")
	}
	if pair := r.peer.out.Pair(h.Source(), h.Tag()); h.Kind() == wire.Grant {
		pair.Grant(word)
	} else {
		pair.Credit(int64(word), h.Has(wire.Hold))
	}
	return nil
}

func (r *receiver) takeFailure(h wire.Head, body []byte) {
	from, id, name := r.peer.out.Rank, completion.ID(wire.Word(body, 0)), body[9:][:body[8]]
	var err error = r.e.Dispatcher.ReadFailure(from, name, body[9+len(name):])
	if h.Tag() == dispatch.Refused {
		err = errs.NotSent(err)
	}
	// A handler that gave up along with its caller has nothing to add.
	if !r.e.Completions.Remote(from, id, completion.Result{Err: err}) && !errors.Is(err, context.DeadlineExceeded) {
		r.e.Report(fmt.Errorf("a message that nobody waits for: %w", err))
	}
}

func (r *receiver) switchLink() {
	p := r.peer
	r.stop()
	if p.switched = true; p.replacement != nil {
		p.replacement.held = false
	}
}
