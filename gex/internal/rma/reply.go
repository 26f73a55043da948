package rma

import (
	"context"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/segment"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// reply is a part of a peer's get, on its way straight out of a segment.
type reply struct {
	m        *Memory
	to       *xmit.Outbox
	id       completion.ID
	offset   int
	segment  *segment.Segment
	source   segment.Walker
	transfer xmit.Transfer
	unpinned atomic.Bool
}

func (m *Memory) serveGet(from int, h wire.Head, body []byte) error {
	var q request
	size, err := q.parse(h, body)
	if err != nil {
		return err
	}
	s, mem, err := m.table.Pin(q.layout.Ref, segment.Read)
	if err != nil {
		m.answer(m.e.Outbox(from), q.id, uint64(size), err, xmit.ByReader)
		return nil
	}
	r := &reply{m: m, to: m.e.Outbox(from), id: q.id, offset: q.offset, segment: s, source: q.layout.Walk(mem)}
	if size <= maxInline {
		var record [dataSize + maxInline]byte
		head, _, _ := r.Frame(record[:0], 0, size)
		gather.Read(&r.source, record[dataSize:][:size])
		r.Done(size, nil)
		_ = m.e.Outbox(from).Post(head, record[:dataSize+size], nil, xmit.ByReader) // a dead peer needs none
		return nil
	}
	r.transfer = xmit.Transfer{Source: &r.source, Size: size, Framer: r, Volatile: true}
	r.to.Start(&r.transfer, xmit.ByReader)
	m.mu.Lock()
	if !r.unpinned.Load() {
		m.replies[r] = struct{}{}
	}
	m.mu.Unlock()
	if s.Retired() { // too late to be listed for Free
		r.cancel(q.layout.Ref.Stale())
	}
	return nil
}

// Frame implements xmit.Framer.
func (r *reply) Frame(body []byte, offset, n int) (wire.Head, []byte, int) {
	return wire.NewHead(kindData, 0), wire.AppendWords(body, uint64(r.id), uint64(r.offset+offset)), n
}

// Done implements xmit.Framer.
func (r *reply) Done(framed int, err error) {
	r.unpin()
	if err != nil {
		r.m.answer(r.to, r.id, uint64(r.transfer.Size-framed), err, xmit.Adaptive)
	} else {
		r.m.count.served.Inc()
	}
}

// cancel unpins without waiting for Done, which may be another goroutine's to call.
func (r *reply) cancel(cause error) {
	r.transfer.Cancel(cause)
	r.unpin()
}

func (r *reply) unpin() {
	already := r.unpinned.Swap(true)
	if already {
		return
	}
	r.segment.Unpin()
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	delete(r.m.replies, r)
}

func (m *Memory) cancelReplies(cause error, match func(*reply) bool) {
	var matches []*reply
	m.mu.Lock()
	for r := range m.replies {
		if match(r) {
			matches = append(matches, r)
		}
	}
	m.mu.Unlock()
	for _, r := range matches {
		r.cancel(cause)
	}
}

func (m *Memory) takeGetStop(from int, _ wire.Head, body []byte) error {
	id := completion.ID(wire.Word(body, 0))
	m.cancelReplies(context.Canceled, func(r *reply) bool { return r.to.Rank == from && r.id == id })
	return nil
}
