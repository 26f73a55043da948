// Package batch gathers small items into messages. A Writer fills an outbuf for each
// rank in place, with no lock, and commits it as one message whose payload is the items.
// A query's writer also keeps where each item's answer goes.
package batch

import (
	"fmt"
	"math/bits"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/send"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/outbuf"
)

// MaxItem is the largest size of an item or an answer, so that one fits a roomy buffer.
const MaxItem = 512

const (
	smallestBuffer = 64
	roomyBuffer    = 1 << 10
	overhead       = wire.HeadSize + 16 // as Route.Inline does, it leaves room for an id and a timeout
)

// Buffers is what a rank's writers share.
type Buffers struct {
	engine   *engine.Engine
	supplies atomic.Pointer[supplies]
	states   sync.Pool // of *state
	places   sync.Pool // of *[]Place
}

// supplies are the buffers for a job of up to so many ranks.
type supplies struct {
	ranks int
	usual supply
	roomy supply // for items that a usual buffer cannot hold
}

// A supply is buffers of one size.
type supply struct {
	pool *outbuf.Pool
	size int // of a buffer
	most int // that one writer holds
}

// NewBuffers returns the buffers of a rank.
func NewBuffers(e *engine.Engine) *Buffers { return &Buffers{engine: e} }

// supplyFor returns the supply for items of a size, in the job as large as it is now.
// Writers that renew the supplies at once each get ones that serve.
func (b *Buffers) supplyFor(itemSize int) *supply {
	e, s := b.engine, b.supplies.Load()
	if s == nil || s.ranks < e.Size() {
		ranks := 1 << bits.Len(uint(e.Size()-1))
		s = &supplies{ranks, newSupply(e, ranks, smallestBuffer), newSupply(e, ranks, roomyBuffer)}
		b.supplies.Store(s)
	}
	if overhead+itemSize > s.usual.size {
		return &s.roomy
	}
	return &s.usual
}

// newSupply gives each writer a quarter of the buffer budget. In a large job it makes the
// buffers smaller, so that there can still be one for each rank. With fewer, items for
// the ranks in turn would be a message each.
func newSupply(e *engine.Engine, ranks, least int) supply {
	budget := max(e.Settings.BufferBudget/4, roomyBuffer)
	s := supply{pool: e.Outbufs, size: min(max(budget/ranks&^7, least), e.Settings.BufferSize)}
	s.most = budget / s.size
	if s.size < e.Settings.BufferSize {
		s.pool = outbuf.NewPool(s.size, 2*s.most)
	}
	return s
}

// A Target is a batch or query handler, as writers see it.
type Target struct {
	Route   *send.Route
	Buffers *Buffers
	// ItemSize and AnswerSize are in bytes. A batch handler's AnswerSize is 0.
	ItemSize, AnswerSize int
	// Fault says why such items or answers cannot be batched, if they cannot.
	Fault error
	// Scatter copies each of a reply's answers to its place, from the last place backwards.
	Scatter func(places []Place, answers []byte)
}

// capacity returns how many items make a full batch.
func (t *Target) capacity(s *supply) int {
	room := min(s.size-overhead, t.Route.Inline)
	size := t.ItemSize
	if t.AnswerSize > 0 {
		size = max(size, t.AnswerSize, placeSize)
	}
	return max(1, room/size)
}

// CheckSize says why items or answers of a size cannot be batched, if they cannot.
func CheckSize(size int) error {
	if size == 0 || size > MaxItem {
		return fmt.Errorf("%w: an item or answer has %d bytes, and must have 1 to %d: send larger ones as payloads", errs.ErrInvalid, size, MaxItem)
	}
	return nil
}

// Count returns how many items of a size a batch's payload holds.
func Count(payload []byte, size int) (int, error) {
	if len(payload)%size != 0 {
		return 0, fmt.Errorf("%w: a batch of %d bytes is not made of items of %d", errs.ErrCorrupt, len(payload), size)
	}
	return len(payload) / size, nil
}
