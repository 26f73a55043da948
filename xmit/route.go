package xmit

import (
	"fmt"
	"math"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
)

// Route is the way from one endpoint to one handler of a peer. Its messages carry
// only a tag. A Bind record ahead of the first tells the peer what the tag means,
// and an Unbind record behind the last frees it.
type Route struct {
	// Head is that of a message with no flags and no payload.
	Head   wire.Head
	Outbox *Outbox
	// Pair is the queue that the route's messages share with others.
	Pair *Pair

	usable  bool   // the Bind record is queued, and the route is not closed
	handler []byte // the end of that record's body
	closed  error
}

// endpoints names a pair.
type endpoints struct{ from, to string }

// Open returns a route between two endpoints to the handler that the bytes
// describe, whose header has headerSize bytes. It sends nothing yet.
func (o *Outbox) Open(from, to string, handler []byte, headerSize int) (*Route, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	tag := o.nextTag
	switch last := len(o.freeTags) - 1; {
	case last >= 0:
		tag, o.freeTags = o.freeTags[last], o.freeTags[:last]
	case tag == wire.Tags:
		return nil, fmt.Errorf("%w: %d routes to rank %d are in use, which is the limit: free some handlers", errs.ErrInvalid, tag, o.Rank)
	default:
		o.nextTag++
	}
	key := endpoints{from, to}
	q := o.between[key]
	if q == nil {
		o.lastPair++
		q = &Pair{id: o.lastPair, endpoints: key}
		q.init(o, o.env.Buffers, int64(o.env.Window))
		o.pairs[q.id], o.between[key] = q, q
	}
	q.routes++
	return &Route{Head: wire.NewHead(wire.Message, 0).WithTag(tag).WithLen(wire.Pad(headerSize)), Outbox: o, Pair: q, handler: handler}, nil
}

// Streams returns the route of the records of streams. It has a pair of its own, which
// keeps their order and needs no credit: each stream has a window instead.
func (o *Outbox) Streams() *Route {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.streams == nil {
		o.streams = &Route{Outbox: o, Pair: new(Pair), usable: true}
		o.streams.Pair.init(o, o.env.Buffers, math.MaxInt64)
		o.pairs[0] = o.streams.Pair
	}
	return o.streams
}

// Close makes later sends fail with err. Earlier ones still leave. It does no I/O.
func (r *Route) Close(err error) {
	o := r.Outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	if r.closed == nil && o.err == nil {
		r.bind()
		r.Pair.enqueue(entry{unbinds: r})
		o.arrangePush(ByInjector)
	}
	r.usable, r.closed = false, err
	r.Pair.Credited.Wake()
}

// bind queues the Bind record, unless that has been done.
func (r *Route) bind() {
	if !r.usable {
		r.usable = true
		h := r.Head.As(wire.Bind, 0).WithLen(8 + len(r.handler))
		r.Pair.enqueue(entry{record: append(wire.AppendWords(nil, uint64(h), r.Pair.id), r.handler...)})
	}
}

// unbind adds the route's Unbind record to w's frame. From there on,
// the stream has no message with the tag, so another route may take it.
func (r *Route) unbind(w *writer) {
	o, q := r.Outbox, r.Pair
	o.freeTags = append(o.freeTags, r.Head.Tag())
	q.routes--
	var last uint64
	if q.routes == 0 {
		last = 1
		delete(o.pairs, q.id)
		delete(o.between, q.endpoints)
		q.close()
	}
	w.add(r.Head.As(wire.Unbind, 0), wire.AppendWords(nil, last))
}
