package stress

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
)

// plotSize is the memory that each worker has to itself in each segment.
const plotSize = 48 << 10

func init() {
	features = append(features, func(r *round) func(*rank) {
		r.config.Long = pick(r.random(-7), "auto", "auto", "ordered", "put", "get")
		r.config.Limits.MaxReverseGets = pick(r.random(-8), 1, 0)
		added := make([]atomic.Int64, 2*r.ranks)
		return func(me *rank) { newAccessor(r, me, added) }
	})
}

// An accessor is one rank's part in the mix of remote memory. Every rank has an
// allocated segment and an exposed one, each a counter and then the plots.
type accessor struct {
	round    *round
	me       *rank
	segments []gex.Ref
	added    []atomic.Int64 // to each one's counter, by all ranks
	models   [][][]byte     // by worker and segment: what its plot holds

	landed *gex.Handler[uint64]
	relay  *gex.Handler[gex.Ref]
	peek   *gex.Handler[gex.Ref]
}

func newAccessor(r *round, me *rank, added []atomic.Int64) {
	a := &accessor{round: r, me: me, added: added, segments: make([]gex.Ref, len(added)), models: make([][][]byte, r.workers)}
	for id := range a.models {
		for range added {
			a.models[id] = append(a.models[id], make([]byte, plotSize))
		}
	}
	a.landed = gex.Handle(me.Runtime, "landed", func(_ context.Context, m gex.Message[uint64]) error {
		return verify(m.Payload, m.Header, len(m.Payload))
	})
	a.relay = gex.Handle(me.Runtime, "relay", func(ctx context.Context, m gex.Message[gex.Ref]) error {
		return me.PutAsync(ctx, m.Header, m.Payload)
	})
	a.peek = gex.Handle(me.Runtime, "peek", func(ctx context.Context, m gex.Message[gex.Ref]) error {
		got := make([]byte, m.Header.Len())
		if err := me.Get(ctx, got, m.Header); err != nil {
			return allow(err, gex.ErrStaleReference)
		}
		return verify(got, 1, len(got))
	}, gex.Concurrent())

	me.afterJoin = append(me.afterJoin, a.share)
	me.add("Put", 2, a.put)
	me.add("Get", 2, a.get)
	me.add("a cancelled put or get", 1, a.cancel)
	me.add("SendLong", 2, a.long)
	me.add("a handler's put", 1, a.putFromHandler)
	me.add("an atomic", 2, a.add)
	me.add("Free under a get", 1, a.churn)
	me.afterQuiesce = append(me.afterQuiesce, a.audit)
}

func allow(err, cause error) error {
	if errors.Is(err, cause) {
		return nil
	}
	return err
}

func (a *accessor) share(ctx context.Context) error {
	size := 8 + a.round.ranks*a.round.workers*plotSize
	allocated, err := a.me.Alloc(size)
	if err != nil {
		return err
	}
	exposed, err := a.me.Expose(make([]byte, size))
	if err != nil {
		return err
	}
	return gex.AllGather(ctx, a.me.World(), a.segments, []gex.Ref{allocated.Ref(), exposed.Ref()})
}

// plot picks a range of one of the worker's plots, and its model.
func (a *accessor) plot(w *worker) (gex.Ref, []byte) {
	i, n := w.IntN(len(a.segments)), min(a.round.size(w.Rand), plotSize)
	at := w.IntN(plotSize - n + 1)
	return a.segments[i].Slice(8+(a.me.Rank()*a.round.workers+w.id)*plotSize+at, n), a.models[w.id][i][at:][:n]
}

// cut describes the same bytes in pieces, differently on the two sides.
func cut(w *worker, r gex.Ref, b []byte) (gex.Region, gex.Buffers) {
	if w.IntN(2) == 0 {
		return r.All(), gex.List(b)
	}
	var pieces []gex.Piece
	for at, most := 0, pick(w.Rand, 16, 4000); at < len(b); at += pieces[len(pieces)-1].Len {
		pieces = append(pieces, gex.Piece{Offset: at, Len: min(w.IntN(most), len(b)-at)})
	}
	middle := w.IntN(len(b) + 1)
	return r.List(pieces), gex.List(b[:middle], b[middle:])
}

func (a *accessor) put(w *worker) error {
	ref, model := a.plot(w)
	copy(model, pattern(w.Uint64(), len(model)))
	dst, src := cut(w, ref, model)
	if w.IntN(2) == 0 {
		return a.me.PutV(w.ctx, dst, src)
	}
	var done gex.Event
	return errors.Join(a.me.PutVAsync(w.ctx, dst, src, done.Local(), done.Remote()), done.Wait(w.ctx))
}

func (a *accessor) get(w *worker) error {
	ref, model := a.plot(w)
	return a.compare(w, ref, model)
}

func (a *accessor) compare(w *worker, ref gex.Ref, model []byte) error {
	got := make([]byte, len(model))
	src, dst := cut(w, ref, got)
	if err := a.me.GetV(w.ctx, dst, src); err != nil || bytes.Equal(got, model) {
		return err
	}
	return fmt.Errorf("%v differ from the model", ref)
}

// cancel moves the bytes that are there already, so the model holds however much
// of the transfer happens, unless the buffer is used too late.
func (a *accessor) cancel(w *worker) (err error) {
	ref, model := a.plot(w)
	buf := bytes.Clone(model)
	ctx, cancel := w.impatient()
	defer cancel()
	if remote, local := cut(w, ref, buf); w.IntN(2) == 0 {
		err = a.me.PutV(ctx, remote, local)
	} else {
		err = a.me.GetV(ctx, local, remote)
	}
	copy(buf, pattern(2, len(buf)))
	return errors.Join(allow(err, context.DeadlineExceeded), a.me.Flush(w.ctx, ref.Rank()), verify(buf, 2, len(buf)), a.compare(w, ref, model))
}

func (a *accessor) long(w *worker) error {
	ref, model := a.plot(w)
	key := w.Uint64()
	copy(model, pattern(key, len(model)))
	var done gex.Event
	if w.IntN(2) == 0 {
		dst, src := cut(w, ref, model)
		return errors.Join(a.landed.SendLongVAsync(w.ctx, dst, key, src, done.Remote()), done.Wait(w.ctx))
	}
	ctx, cancel := w.impatient()
	defer cancel()
	buf := bytes.Clone(model)
	err := a.landed.SendLong(ctx, ref, key, buf)
	if clear(buf); errors.Is(err, context.DeadlineExceeded) {
		err = errors.Join(a.me.Flush(w.ctx, ref.Rank()), a.me.Put(w.ctx, ref, model))
	}
	// The plot is the handler's until a later message has been handled.
	return errors.Join(err, a.landed.SendAsync(w.ctx, ref.Rank(), 0, nil, done.Remote()), done.Wait(w.ctx))
}

func (a *accessor) putFromHandler(w *worker) error {
	ref, model := a.plot(w)
	copy(model, pattern(w.Uint64(), len(model)))
	var done gex.Event
	return errors.Join(a.relay.SendAsync(w.ctx, a.me.Rank(), ref, model, done.Remote()), done.Wait(w.ctx), a.me.Flush(w.ctx, ref.Rank()))
}

func (a *accessor) add(w *worker) error {
	i, n := w.IntN(len(a.segments)), w.Int64N(100)
	a.added[i].Add(n)
	counter := gex.AtomicsAt[int64](a.me.Runtime, a.segments[i])
	if w.IntN(2) == 0 {
		return counter.Async(w.ctx, gex.AtomicAdd, 0, n, nil) // Quiesce waits for it
	}
	_, err := counter.Add(w.ctx, 0, n)
	return err
}

// churn frees a segment while a peer may be mapping it or reading it.
func (a *accessor) churn(w *worker) (err error) {
	data := pattern(1, a.round.size(w.Rand))
	var s *gex.Segment
	if w.IntN(2) == 0 {
		s, err = a.me.Expose(data[:len(data):len(data)], gex.ReadOnly())
	} else if s, err = a.me.Alloc(len(data)); err == nil {
		copy(s.Bytes(), data)
	}
	if err != nil {
		return err
	}
	to := w.IntN(a.round.ranks)
	err = a.peek.Send(w.ctx, to, s.Ref(), nil)
	if w.IntN(2) == 0 {
		err = errors.Join(err, a.get(w))
	}
	defer clear(data)
	return errors.Join(err, s.Free())
}

func (a *accessor) audit(ctx context.Context) error {
	for i := 2 * a.me.Rank(); i < 2*a.me.Rank()+2; i++ {
		if sum, err := gex.AtomicsAt[int64](a.me.Runtime, a.segments[i]).Load(ctx, 0); err != nil || sum != a.added[i].Load() {
			return errors.Join(fmt.Errorf("after Quiesce a counter has %d, not %d", sum, a.added[i].Load()), err)
		}
	}
	if n := a.me.Stats().Memory.Segments; n != 2 {
		return fmt.Errorf("%d segments after Quiesce, not 2", n)
	}
	return nil
}
