package stress

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
)

// Each worker keeps registering and freeing a handler, with no regard to its namesakes
// on the other ranks. A message to one must either run there, once, or be refused.
func init() {
	features = append(features, func(r *round) func(*rank) {
		var ran, confirmed atomic.Int64
		r.checks = append(r.checks, func() error {
			if ran.Load() != confirmed.Load() {
				return fmt.Errorf("late handlers ran %d times, and their senders were told of %d", ran.Load(), confirmed.Load())
			}
			return nil
		})
		return func(me *rank) {
			tenants := make([]tenant, r.workers)
			me.add("register anew", 1, func(w *worker) error { return tenants[w.id].renew(me, w, &ran) })
			me.add("send to a late handler", 2, func(w *worker) error {
				err := tenants[w.id].send(r, me, w)
				if err == nil {
					confirmed.Inc()
				} else if errors.Is(err, gex.ErrNotSent) && (errors.Is(err, gex.ErrNoHandler) || errors.Is(err, gex.ErrMismatch)) {
					return nil
				}
				return err
			})
		}
	})
}

// A tenant is one worker's handler, with an endpoint of its own.
type tenant struct {
	endpoint *gex.Endpoint
	handler  *gex.Handler[lateHeader]
	name     int
}

type lateHeader struct {
	Worker, Name, Size int
	Key                uint64
}

func (t *tenant) renew(me *rank, w *worker, ran *atomic.Int64) error {
	if t.handler != nil {
		if err := errors.Join(t.handler.Free(), t.endpoint.Free()); err != nil {
			return err
		}
	}
	name := pick(w.Rand, 0, 0, 0, 1)
	t.name, t.endpoint = name, me.Endpoint(fmt.Sprint("late ", w.id, " ", pick(w.Rand, 0, 0, 1)))
	t.handler = gex.Handle(me.Runtime, fmt.Sprint("late ", w.id, " ", name), func(_ context.Context, m gex.Message[lateHeader]) error {
		ran.Inc()
		if m.Header.Worker != w.id || m.Header.Name != name {
			return fmt.Errorf("handler %d of worker %d got %+v", name, w.id, m.Header)
		}
		return verify(m.Payload, m.Header.Key, m.Header.Size)
	}, gex.On(t.endpoint))
	return nil
}

func (t *tenant) send(r *round, me *rank, w *worker) error {
	if t.handler == nil {
		return errors.Join(gex.ErrNotSent, gex.ErrNoHandler)
	}
	header := lateHeader{w.id, t.name, r.size(w.Rand), w.Uint64()}
	var done gex.Event
	send := func() {
		_ = t.handler.SendAsync(w.ctx, w.IntN(r.ranks), header, pattern(header.Key, header.Size), done.Remote()) // the event says the same
	}
	if w.IntN(2) == 0 {
		send()
	} else if err := t.endpoint.Do(w.ctx, send); err != nil { // which cannot wait to ask
		return err
	}
	return done.Wait(w.ctx)
}
