package rma

import (
	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/segment"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// The records. kindPut and kindData are bulk, or else end with their bytes.
const (
	kindPut     = wire.MemoryKinds + iota // request; answered once, when size bytes have come
	kindPutCut                            // id size: the put was cancelled, and has only so many
	kindGet                               // request; answered by kindData, and kindAnswer for what will not come
	kindGetStop                           // id: the get was cancelled
	kindData                              // id offset
	kindAtomic                            // id op kind operand expected ref
	kindPull                              // id destination source: a reverse get
	kindAnswer                            // id value [error]
	kindFreed                             // ref: unmap it
)

const (
	requestSize = 6*8 + segment.RefSize
	dataSize    = 2 * 8
	pieceSize   = 2 * 8
	// maxPieces is how much of a list one request carries.
	maxPieces = (wire.MaxControl - wire.BulkSize - requestSize) / pieceSize
	// maxInline bytes ride in a control record, which is batched with others.
	maxInline = 1 << 10
)

// A request is one fragment of a put, or one part of a get. It stands alone, so
// it may take any lane; and it names the whole transfer's Ref, so if that is bad
// every part is refused.
type request struct {
	id   completion.ID
	size int // of the whole put
	// offset: in a put, the bytes of the layout that come before the fragment's;
	// in a get, the bytes of the transfer that come before the layout's.
	offset int
	layout segment.Layout
}

// append encodes q without its pieces, which may follow.
func (q *request) append(b []byte) []byte {
	l := &q.layout
	return l.Ref.Append(wire.AppendWords(b, uint64(q.id), uint64(q.size), uint64(q.offset), uint64(l.Block), uint64(l.Stride), uint64(l.Count)))
}

// appendPieces encodes the next bytes of a list, up to limit, and returns how many.
func appendPieces(b []byte, list *segment.Cursor, limit int) (_ []byte, n int) {
	for range maxPieces {
		p := list.Next(limit - n)
		if p.Len == 0 {
			break
		}
		b, n = wire.AppendWords(b, uint64(p.Offset), uint64(p.Len)), n+p.Len
	}
	return b, n
}

// parse decodes a request, reusing q's pieces, and returns the size of its
// layout. The sender has checked that, so a bad one is a broken peer.
func (q *request) parse(h wire.Head, body []byte) (total int, err error) {
	if len(body) < requestSize || (len(body)-requestSize)%pieceSize != 0 {
		return 0, wire.Malformed(h, "it is cut short")
	}
	word := func(i int) int { return int(wire.Word(body, i)) }
	pieces := q.layout.Pieces[:0]
	for i := requestSize / 8; i < len(body)/8; i += 2 {
		pieces = append(pieces, segment.Piece{Offset: word(i), Len: word(i + 1)})
	}
	*q = request{completion.ID(word(0)), word(1), word(2), segment.Layout{Ref: refAt(body, 6), Block: word(3), Stride: word(4), Count: word(5), Pieces: pieces}}
	total, err = q.layout.Check()
	if err != nil || uint(q.size) > segment.MaxSize || uint(q.offset) > segment.MaxSize {
		return 0, wire.Malformed(h, "its layout is impossible")
	}
	return total, nil
}

func refAt(body []byte, word int) segment.Ref {
	return segment.DecodeRef([segment.RefSize]byte(body[8*word:]))
}

// recordFuncs says who takes each kind of record that is not bulk.
func (m *Memory) recordFuncs() map[wire.Kind]peer.RecordFunc {
	return map[wire.Kind]peer.RecordFunc{
		kindPut:     inline(requestSize, m.beginPut),
		kindPutCut:  sized(2*8, m.cutPut),
		kindGet:     m.serveGet,
		kindGetStop: sized(8, m.takeGetStop),
		kindData:    inline(dataSize, m.beginData),
		kindAtomic:  sized(5*8+segment.RefSize, m.serveAtomic),
		kindPull:    sized(8+2*segment.RefSize, m.servePull),
		kindAnswer:  m.takeAnswer,
		kindFreed:   sized(segment.RefSize, m.takeFreed),
	}
}

func sized(size int, take peer.RecordFunc) peer.RecordFunc {
	return func(from int, h wire.Head, body []byte) error {
		if len(body) != size {
			return wire.Malformed(h, "it has the wrong length")
		}
		return take(from, h, body)
	}
}

// inline takes a fragment whose bytes follow size others in its record.
func inline(size int, begin peer.BulkFunc) peer.RecordFunc {
	return func(from int, h wire.Head, body []byte) error {
		if len(body) < size {
			return wire.Malformed(h, "it is cut short")
		}
		sink, err := begin(from, h, body[:size], len(body)-size)
		if sink != nil {
			if w := sink.Acquire(); w != nil {
				gather.Write(w, body[size:])
			}
			sink.Release()
			sink.Done(nil)
		}
		return err
	}
}

// answer ends a peer's op; or, for a get, value bytes of it.
func (m *Memory) answer(to *xmit.Outbox, id completion.ID, value uint64, err error, mode xmit.Mode) {
	var words [2 * 8]byte
	var cause []byte
	m.count.answered(err)
	if err != nil {
		cause = errs.Append(nil, err)
	}
	_ = to.Post(wire.NewHead(kindAnswer, 0), wire.AppendWords(words[:0], uint64(id), value), cause, mode) // a dead peer needs none
}

func (m *Memory) takeAnswer(from int, h wire.Head, body []byte) error {
	if len(body) < 2*8 {
		return wire.Malformed(h, "it is cut short")
	}
	var cause error
	if len(body) > 2*8 {
		cause = errs.Decode(body[2*8:])
	}
	if o := m.remote(from).op(completion.ID(wire.Word(body, 0))); o != nil && !o.answer(wire.Word(body, 1), cause) {
		return wire.Malformed(h, "it does not fit its get")
	}
	return nil
}
