package engine

import (
	"context"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

// layers holds the hooks of the layers above the engine, all set before Join.
type layers struct {
	records [wire.Kinds]RecordFunc
	bulks   [wire.Kinds]BulkFunc
	starts  []func()
	joins   []func(context.Context) error
	downs   []func(err *errs.PeerError, clean bool)
	flushes []func(ctx context.Context, rank int) error
	stops   []func()

	// Explain says what held up a wait whose deadline has expired.
	Explain func(poller.Parked) string
}

// A RecordFunc takes a control record. It runs on the rank's reader, so it is
// quick, never waits, runs none of the program's code, and sends in mode
// xmit.Polled. body is aligned, unchecked, and valid until it returns. An error
// fails the peer.
type RecordFunc func(from int, h wire.Head, body []byte) error

// A BulkFunc is a RecordFunc for a fragment, and says where its n raw bytes go.
// With a nil Sink they are discarded.
type BulkFunc func(from int, h wire.Head, body []byte, n int) (Sink, error)

// A Sink takes the raw bytes of one fragment, on the rank's reader.
type Sink interface {
	// Acquire returns where the next bytes go, until Release; no wait lies between
	// the two. What the walker has no room for is discarded; so is all, if it is nil.
	Acquire() gather.Walker
	Release()
	// Done is called once: after the last byte, or with the link's error.
	Done(err error)
}

// OnRecord sets the taker of the control records of a kind.
func (e *Engine) OnRecord(kind wire.Kind, f RecordFunc) { e.records[kind] = f }

// OnBulk sets the taker of the fragments of a kind.
func (e *Engine) OnBulk(kind wire.Kind, f BulkFunc) { e.bulks[kind] = f }

// OnStart has f called when Poller, Mesh and Faults are set, before any traffic.
func (e *Engine) OnStart(f func()) { e.starts = append(e.starts, f) }

// OnJoin has f called as the last step of Join, when traffic flows. An error
// fails Join and closes the engine; but after its context's, the next Join calls f again.
func (e *Engine) OnJoin(f func(context.Context) error) { e.joins = append(e.joins, f) }

// OnDown has f called once for each peer that goes down, from any goroutine and
// under no lock. A clean departure is that of a rank whose Close had quiesced,
// and comes after all its control records.
func (e *Engine) OnDown(f func(err *errs.PeerError, clean bool)) { e.downs = append(e.downs, f) }

// OnFlush has Flush also wait for f.
func (e *Engine) OnFlush(f func(ctx context.Context, rank int) error) {
	e.flushes = append(e.flushes, f)
}

// OnStop has f called when the engine has closed, after a Join that called the
// OnStart hooks. No record comes after that, but a handler may still be running.
func (e *Engine) OnStop(f func()) { e.stops = append(e.stops, f) }

// Peer returns the way to a rank, this one included: Post for control records,
// Start for transfers. Its first use dials.
func (e *Engine) Peer(rank int) *xmit.Peer { return e.peers[rank].out }
