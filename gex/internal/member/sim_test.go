package member

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
)

const heartbeat = 30 * time.Second

// A world is a simulated job, for synctest: ordered links with random delays,
// ranks that die, and a partition.
type world struct {
	mu      sync.Mutex
	random  *rand.Rand
	nodes   []*node
	stopped bool
}

type node struct {
	*Member
	world *world
	dead  bool
	side  int          // nothing passes between different sides
	heard map[int]bool // by contact
	down  map[int]error
	queue map[int][]func() // what is on its way to each peer
}

func newWorld(t *testing.T, size int, seed uint64) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0))}
	for rank := range size {
		n := &node{world: w, heard: map[int]bool{}, down: map[int]error{}, queue: map[int][]func(){}}
		n.Member = New(rank, size, heartbeat, n)
		w.nodes = append(w.nodes, n)
	}
	for _, n := range w.nodes {
		n.Start()
	}
	t.Cleanup(func() {
		w.locked(func() { w.stopped = true })
		for _, n := range w.nodes {
			n.Close()
		}
	})
	time.Sleep(time.Second)
	return w
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) kill(rank int) {
	n := w.nodes[rank]
	w.locked(func() {
		n.dead = true
		for peer := range n.heard {
			n.queue[peer] = n.queue[peer][:w.random.IntN(len(n.queue[peer])+1)]
			n.hangUp(peer)
		}
	})
	n.Close()
}

func (w *world) downAt(rank, peer int) (err error) {
	w.locked(func() { err = w.nodes[rank].down[peer] })
	return err
}

// transmit runs arrive, under the lock, after all that was sent before it.
func (n *node) transmit(to int, arrive func(peer *node)) {
	w, peer := n.world, n.world.nodes[to]
	n.queue[to] = append(n.queue[to], func() { arrive(peer) })
	time.AfterFunc(time.Duration(w.random.IntN(5000))*time.Microsecond, func() {
		w.locked(func() {
			if !w.stopped && n.side == peer.side && len(n.queue[to]) > 0 {
				next := n.queue[to][0]
				n.queue[to] = n.queue[to][1:]
				next()
			}
		})
	})
}

func (n *node) hangUp(to int) {
	n.transmit(to, func(peer *node) {
		if _, linked := peer.heard[n.rank]; linked {
			peer.drop(n.rank, Broken, io.EOF)
		}
	})
}

func (n *node) drop(rank int, fate Fate, err error) {
	if n.down[rank] == nil && !n.dead {
		n.down[rank] = err
		delete(n.heard, rank)
		n.hangUp(rank)
		n.Down(rank, fate, err)
	}
}

func (n *node) Send(to int, record []byte) {
	n.world.locked(func() {
		if n.dead || n.down[to] != nil {
			return
		}
		if _, known := n.heard[to]; !known {
			n.heard[to] = false
		}
		n.transmit(to, func(peer *node) {
			switch {
			case peer.dead:
				peer.transmit(n.rank, func(n *node) { n.drop(to, Broken, errors.New("connection refused")) })
			case peer.down[n.rank] != nil:
				peer.transmit(n.rank, func(n *node) { n.drop(to, Accuser, errs.ErrExpelled) })
			default:
				peer.heard[n.rank] = true
				if err := peer.Receive(n.rank, record); err != nil {
					peer.drop(n.rank, classify(err, false), err)
				}
			}
		})
	})
}

func (n *node) Contacts(visit func(int, bool)) {
	n.world.locked(func() {
		for rank, heard := range n.heard {
			visit(rank, heard)
			n.heard[rank] = false
		}
	})
}

func (n *node) Linked(rank int) (linked bool) {
	n.world.locked(func() { _, linked = n.heard[rank] })
	return linked
}

func (n *node) Fail(rank int, err error) { n.world.locked(func() { n.drop(rank, Rejected, err) }) }

func (n *node) Gone(ctx context.Context, rank int) bool {
	var reachable, dead bool
	n.world.locked(func() { reachable, dead = n.side == n.world.nodes[rank].side, n.world.nodes[rank].dead })
	if !reachable {
		<-ctx.Done()
	}
	return reachable && dead
}
