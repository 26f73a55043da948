package main

import (
	"context"
	"encoding/binary"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
)

// A worker searches its share of the tree, and steals along lifelines: when it
// runs dry it asks a few fixed ranks, and each keeps the request until it has
// work to spare. An idle worker therefore sends nothing and has no goroutine,
// which lets Quiesce see the end.
type worker struct {
	rt          *gex.Runtime
	steal, give *gex.Handler[struct{}]
	search      // the goroutine's that runs work

	news atomic.Bool // there are thieves or loot

	mu      sync.Mutex
	running bool
	asked   map[int]bool // by lifeline: it has our request
	thieves []int
	loot    []node
}

func newWorker(rt *gex.Runtime, t tree) *worker {
	w := &worker{rt: rt, search: search{tree: t}, running: true, asked: map[int]bool{}}
	for d := 1; d < rt.Size(); d *= 2 {
		w.asked[(rt.Rank()+d)%rt.Size()] = false
	}
	if rt.Rank() == 0 {
		w.visit(t.root())
	}
	w.steal = gex.Handle(rt, "steal", w.onSteal)
	w.give = gex.Handle(rt, "give", w.onGive)
	return w
}

func (w *worker) onSteal(_ context.Context, m gex.Message[struct{}]) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.thieves = append(w.thieves, m.From)
	w.news.Store(true)
	return nil
}

func (w *worker) onGive(_ context.Context, m gex.Message[struct{}]) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for b := m.Payload; len(b) >= nodeSize; b = b[nodeSize:] {
		w.loot = append(w.loot, node{[stateSize]byte(b), binary.BigEndian.Uint32(b[stateSize:])})
	}
	w.asked[m.From] = false
	w.news.Store(true)
	if !w.running {
		w.running = true
		w.rt.Go(w.work)
	}
	return nil
}

// work runs until there is nothing left on this rank.
func (w *worker) work(ctx context.Context) error {
	for {
		for len(w.stack) > 0 {
			w.expand()
			if w.news.Load() {
				if err := w.trade(ctx); err != nil {
					return err
				}
			}
		}
		if victims, idle := w.rest(); idle {
			return w.steal.Multicast(ctx, victims, struct{}{}, nil)
		}
	}
}

// trade takes in the loot, and gives one thief every other node: half of the
// shallow ones and half of the deep.
func (w *worker) trade(ctx context.Context) error {
	w.mu.Lock()
	w.stack, w.loot = append(w.stack, w.loot...), w.loot[:0]
	thief := -1
	if len(w.thieves) > 0 && len(w.stack) >= worthSharing {
		thief, w.thieves = w.thieves[0], w.thieves[1:]
	}
	w.news.Store(len(w.thieves) > 0)
	w.mu.Unlock() // a handler takes it, so it is not held across a send
	if thief < 0 {
		return ctx.Err()
	}
	var payload []byte
	kept := w.stack[:0]
	for i, n := range w.stack {
		if i%2 == 0 && len(payload) < mostShared*nodeSize {
			payload = binary.BigEndian.AppendUint32(append(payload, n.state[:]...), n.depth)
		} else {
			kept = append(kept, n)
		}
	}
	w.stack = kept
	return w.give.Send(ctx, thief, struct{}{}, payload)
}

// The bounds on a theft, in nodes: of the victim's stack, and of the loot.
const worthSharing, mostShared = 8, 1 << 16

// rest takes in the loot or, if there is none, marks the worker idle and returns
// the lifelines that do not have its request yet.
func (w *worker) rest() (victims []int, idle bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stack, w.loot = w.loot, w.stack
	if len(w.stack) > 0 {
		return nil, false
	}
	w.running = false
	for victim, asked := range w.asked {
		if !asked {
			w.asked[victim], victims = true, append(victims, victim)
		}
	}
	return victims, true
}
