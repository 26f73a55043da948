package dist

import (
	"context"
	"encoding/binary"

	"github.com/activemsg/activemsg/gex"
)

// Counter counts keys. Each key's count is kept by one member.
type Counter[K comparable] struct {
	container
	keys    keys[K]
	owned   *tally
	handler *gex.BatchHandler[byte]
	fence   *fence
}

// A Count is a key and its count.
type Count[K comparable] struct {
	Key K
	N   int64
}

// NewCounter is a collective that returns an empty counter. Its keys are as a [Map]'s.
func NewCounter[K comparable](ctx context.Context, team *gex.Team) (*Counter[K], error) {
	c := &Counter[K]{owned: newTally()}
	if err := c.init(team, "Counter["+nameOf[K]()+"]"); err != nil {
		return nil, err
	}
	var fault error
	c.keys, fault = newKeys[K]()
	err := c.register(ctx, "a "+c.kind, fault, func(name string) []handler {
		c.handler = gex.HandleBatch(c.rt, name, func(_ context.Context, _ int, batch []byte) error {
			for len(batch) > 0 {
				var e keyCount
				e, batch = cutCount(batch)
				c.owned.add(e.key, e.count)
			}
			return nil
		})
		c.fence = gex.HandleCall(c.rt, name+" fence", func(context.Context, gex.Message[struct{}]) (struct{}, []byte, error) {
			return struct{}{}, nil, nil
		})
		return []handler{c.handler, c.fence}
	})
	if err != nil {
		return nil, c.failed("New", err)
	}
	return c, nil
}

func appendCount(b []byte, e keyCount) []byte {
	return binary.AppendVarint(appendField(b, e.key), e.count)
}

func cutCount(b []byte) (e keyCount, rest []byte) {
	e.key, b = cutField(b)
	count, n := binary.Varint(b)
	if n <= 0 {
		panic(gex.ErrCorrupt)
	}
	return keyCount{e.key, count}, b[n:]
}

// Add calls f with an adder, and then sends what that still holds.
func (c *Counter[K]) Add(ctx context.Context, f func(a *Adder[K]) error) error {
	return c.use("Add", func() error {
		if f == nil {
			return errNoFunction
		}
		return write(ctx, &c.container, c.handler, func(w *gex.Writer[byte]) error {
			a := &Adder[K]{counter: c, batches: w, recent: newTally(), most: recentKeys}
			defer func() { a.most = 0 }() // so a late key goes to the writer, which refuses it
			err := f(a)
			a.flush()
			return err
		})
	})
}

// An adder combines repeats in a table that fits the processor's cache.
const recentKeys, recentBytes = 1 << 15, 1 << 20

// An Adder adds to a counter's counts, and combines a key's repeats before it sends them.
// The rules of [gex.Writer] apply.
type Adder[K comparable] struct {
	counter     *Counter[K]
	batches     *gex.Writer[byte]
	recent      *tally
	most        int // keys in recent
	key, fields []byte
}

// Add adds n to a key's count. It does not keep the key, so converting short bytes to a
// string for it allocates nothing.
func (a *Adder[K]) Add(key K, n int64) {
	a.recent.add(a.counter.keys.encode(&key, &a.key), n)
	if len(a.recent.entries) >= a.most || len(a.recent.text) >= recentBytes {
		a.flush()
	}
}

func (a *Adder[K]) flush() {
	for e := range a.recent.all() {
		a.fields = appendCount(a.fields[:0], e)
		a.batches.AddSlice(ownerOf(e.key, a.counter.ranks), a.fields)
	}
	a.recent.reset()
}

// Err says why counts were not sent, as [gex.Writer.Err] does.
func (a *Adder[K]) Err() error { return a.batches.Err() }

// Local returns a copy of the counts that this member keeps. Other members' additions are
// sure to be in it only after Sync.
func (c *Counter[K]) Local(ctx context.Context) (local map[K]int64, err error) {
	err = c.use("Local", func() error {
		return c.read(ctx, c.fence, func() {
			local = make(map[K]int64, len(c.owned.entries))
			for e := range c.owned.all() {
				local[c.keys.decode(e.key)] = e.count
			}
		})
	})
	return local, err
}
