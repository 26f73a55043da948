package dispatch

import (
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// Reply answers a call. The bytes are free when it returns.
func (d *Delivery) Reply(header, payload []byte) error {
	if len(header) == 8 && len(payload) == 0 && !d.more && d.head.Has(wire.Awaited) &&
		d.flow.peer.Answer(wire.NewHead(wire.Reply, wire.Counted|wire.Quiet), d.id, wire.Word(header, 0)) {
		return nil
	}
	cfg := &d.flow.endpoint.d.cfg
	if len(payload) > cfg.MaxPayload {
		return errs.TooLarge("the reply", len(payload), cfg.MaxPayload)
	}
	d.scratch = wire.AppendPadding(append(wire.AppendWords(d.scratch[:0], d.id), header...))
	if len(d.scratch)+len(payload) <= wire.MaxControl {
		d.answer(wire.NewHead(wire.Reply, wire.Counted), payload)
		return nil
	}
	whole := gather.List([][]byte{d.scratch[8:], payload})
	r := &largeReply{id: d.id, rest: whole}
	r.Transfer = xmit.Transfer{Source: &r.rest, Size: whole.Len(), Framer: r}
	d.flow.peer.Start(&r.Transfer, xmit.AtOnce)
	r.Keep(whole)
	return nil
}

type largeReply struct {
	xmit.Transfer
	id   uint64
	rest gather.Cursor
}

func (r *largeReply) Frame(body []byte, offset, n int) (wire.Head, []byte, int) {
	return wire.NewHead(wire.ReplyPart, wire.Counted|wire.Quiet), wire.AppendWords(body, r.id, uint64(r.Size), uint64(offset)), n
}

func (r *largeReply) Done(int, error) {}
