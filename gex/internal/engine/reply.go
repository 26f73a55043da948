package engine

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
	r     *receiver
	id    completion.ID
	reply *reply
	size  int
}

func (r *receiver) beginReplyPart(h wire.Head, body []byte, n int) (Sink, error) {
	if len(body) != 24 {
		return nil, wire.Malformed(h, "it is cut short")
	}
	p, id, size, offset := r.peer, completion.ID(wire.Word(body, 0)), wire.Word(body, 1), wire.Word(body, 2)
	if !r.e.Completions.Awaits(p.out.Rank, id) {
		delete(p.replies, id)
		return nil, nil
	}
	whole := p.replies[id]
	if whole == nil && size <= uint64(r.e.Settings.MaxPayload)+dispatch.MaxHeader {
		if p.replies == nil {
			p.replies = map[completion.ID]*reply{}
		}
		whole = &reply{r.e.Buffers.Get(int(size)), int(size), int(size)}
		p.replies[id] = whole
	}
	if whole == nil || n > whole.unclaimed || offset > uint64(len(whole.Bytes)-n) {
		return nil, wire.Malformed(h, "it lies outside its reply")
	}
	whole.unclaimed -= n
	return &replySink{gather.Slice(whole.Bytes[offset:][:n]), r, id, whole, n}, nil
}

func (s *replySink) Acquire() gather.Walker { return &s.Cursor }
func (s *replySink) Release()               {}

func (s *replySink) Done(err error) {
	if s.reply.missing -= s.size; err == nil && s.reply.missing == 0 {
		delete(s.r.peer.replies, s.id)
		s.r.e.Completions.Remote(s.r.peer.out.Rank, s.id, completion.Result{Data: s.reply.Bytes, Release: s.reply.Free})
	}
}
