package dist

import (
	"cmp"
	"context"
	"fmt"

	"github.com/activemsg/activemsg/gex"
)

// Visitor runs a function at the owners of a [Map]'s keys. It lasts as long as the map.
type Visitor[K comparable, A any] struct {
	container *container
	keys      *keys[K]
	arguments values[A]
	handler   *gex.BatchHandler[byte]
}

// NewVisitor is a collective that registers f with a map. f runs at a key's owner, with the
// entries of that member, of which it may read any, and insert or delete that key's. It may
// update this container and others. An argument's type is limited as a value's is.
//
// If f fails or panics, the other visits go on. The error goes to the sender's next Sync,
// and also, since there may be none, to the owner's next Quiesce or Close.
func NewVisitor[K comparable, V, A any](ctx context.Context, m *Map[K, V], f func(ctx context.Context, local map[K]V, key K, argument A) error) (v *Visitor[K, A], err error) {
	arguments, fault := newValues[A]()
	if f == nil {
		fault = errNoFunction
	}
	err = m.use("NewVisitor", func() error {
		return m.register(ctx, fmt.Sprintf("a Visitor of a %s with a %s", m.kind, nameOf[A]()), fault, func(name string) []handler {
			v = newVisitor(m, name+" visit", arguments, f)
			return []handler{v.handler}
		})
	})
	if err != nil {
		return nil, err
	}
	return v, nil
}

func newVisitor[K comparable, V, A any](m *Map[K, V], name string, arguments values[A], f func(context.Context, map[K]V, K, A) error) *Visitor[K, A] {
	visit := func(ctx context.Context, key K, argument A) (err error) {
		defer catch(&err)
		return f(ctx, m.local, key, argument)
	}
	return &Visitor[K, A]{&m.container, &m.keys, arguments, gex.HandleBatch(m.rt, name, func(ctx context.Context, _ int, batch []byte) (failed error) {
		for len(batch) > 0 {
			var key, argument []byte
			key, batch = cutField(batch)
			argument, batch = cutField(batch)
			failed = cmp.Or(failed, visit(ctx, m.keys.decode(key), arguments.decode(argument)))
		}
		if failed != nil {
			m.rt.Go(func(context.Context) error { return m.failed("a visit", failed) })
		}
		return failed
	})}
}

// Visit calls f with a writer whose Add has the visitor's function run for a key.
func (v *Visitor[K, A]) Visit(ctx context.Context, f func(w *Writer[K, A]) error) error {
	return v.write(ctx, "Visit", f)
}

func (v *Visitor[K, A]) write(ctx context.Context, call string, f func(w *Writer[K, A]) error) error {
	return v.container.use(call, func() error {
		if f == nil {
			return errNoFunction
		}
		return write(ctx, v.container, v.handler, func(w *gex.Writer[byte]) error { return f(&Writer[K, A]{visitor: v, batches: w}) })
	})
}

// A Writer sends keys, each with a value or an argument, to their owners. The rules of
// [gex.Writer] apply.
type Writer[K comparable, V any] struct {
	visitor     *Visitor[K, V]
	batches     *gex.Writer[byte]
	key, fields []byte
}

// Add adds a key.
func (w *Writer[K, V]) Add(key K, value V) {
	v := w.visitor
	encoded := v.keys.encode(&key, &w.key)
	w.fields = appendField(appendField(w.fields[:0], encoded), v.arguments.bytes(&value))
	copied, _ := cutField(w.fields) // hashing the key itself would move it to the heap
	w.batches.AddSlice(ownerOf(copied, v.container.ranks), w.fields)
}

// Err says why keys were not sent, as [gex.Writer.Err] does.
func (w *Writer[K, V]) Err() error { return w.batches.Err() }
