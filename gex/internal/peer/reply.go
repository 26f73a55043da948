package peer

import (
	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
)

// reply is a large reply, whose fragments may come on any lane.
type reply struct {
	*bytepool.Buffer
	unclaimed int // bytes that no fragment has begun to bring
	missing   int // bytes that have not landed
}

type replySink struct {
	gather.Cursor
	peer  *Peer
	id    completion.ID
	reply *reply
	size  int
}

func (p *Peer) beginReplyPart(h wire.Head, body []byte, n int) (Sink, error) {
	if len(body) != 24 {
		return nil, wire.Malformed(h, "it is cut short")
	}
	cfg, id, size, offset := &p.set.cfg, completion.ID(wire.Word(body, 0)), wire.Word(body, 1), wire.Word(body, 2)
	if !cfg.Completions.Awaits(p.Rank, id) {
		delete(p.replies, id)
		return nil, nil
	}
	whole := p.replies[id]
	if whole == nil && size <= uint64(cfg.MaxPayload)+dispatch.MaxHeader {
		if p.replies == nil {
			p.replies = map[completion.ID]*reply{}
		}
		whole = &reply{cfg.Xmit.Staging.Get(int(size)), int(size), int(size)}
		p.replies[id] = whole
	}
	if whole == nil || n > whole.unclaimed || offset > uint64(len(whole.Bytes)-n) {
		return nil, wire.Malformed(h, "it lies outside its reply")
	}
	whole.unclaimed -= n
	return &replySink{gather.Slice(whole.Bytes[offset:][:n]), p, id, whole, n}, nil
}

func (s *replySink) Acquire() gather.Walker { return &s.Cursor }
func (s *replySink) Release()               {}

func (s *replySink) Done(err error) {
	s.reply.missing -= s.size
	if err == nil && s.reply.missing == 0 {
		delete(s.peer.replies, s.id)
		s.peer.set.cfg.Completions.Remote(s.peer.Rank, s.id, completion.Result{Data: s.reply.Bytes, Release: s.reply.Free})
	}
}
