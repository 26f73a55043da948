package collective

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/plain"
)

// The collectives of fixed length. Package gex documents them.

// set describes a call that moves blocks or vectors of n elements.
func set[T any](c *call, op Op, n, root int, dst, src []T) {
	c.op, c.elem, c.count = op, typeOf[T]{}, n
	c.shape, c.root, c.n, c.width = op, root, n, plain.Size[T]()
	c.dst, c.src = plain.SliceBytes(dst), plain.SliceBytes(src)
}

// need refuses the call unless an argument has the right length.
func (c *call) need(name string, got, want int) {
	if got != want {
		c.refusal = wrongLength(name, got, want)
	}
}

func wrongLength(name string, got, want int) error {
	return fmt.Errorf("%w: len(%s) is %d and must be %d", errs.ErrInvalid, name, got, want)
}

// Barrier returns once every member has called it.
func (t *Team) Barrier(ctx context.Context) error {
	return t.run(ctx, &call{op: OpBarrier})
}

// Tally sums a few counts over the team, in place, as one round of op, which is
// OpQuiesce or OpClose. A team that tallies does nothing else, and always sums
// as many. The end of ctx does not break it: if the round had begun, the next
// Tally finishes it with the old counts, and returns those sums.
func (t *Team) Tally(ctx context.Context, op Op, counts []uint64) error {
	var c call
	set(&c, OpAllReduce, len(counts), 0, counts, counts)
	c.op, c.elem, c.operator = op, nil, Sum[uint64]{}
	return t.run(ctx, &c)
}

// Broadcast copies the root's buf to every member's.
func Broadcast[T any](ctx context.Context, t *Team, buf []T, root int) error {
	var c call
	set(&c, OpBroadcast, len(buf), root, buf, buf)
	if t.rank != root {
		c.src = nil
	}
	return t.run(ctx, &c)
}

// Gather puts every member's src in the root's dst.
func Gather[T any](ctx context.Context, t *Team, dst, src []T, root int) error {
	var c call
	set(&c, OpGather, len(src), root, dst, src)
	if t.rank == root {
		c.need("dst", len(dst), len(src)*t.Size())
	} else {
		c.dst = nil
	}
	return t.run(ctx, &c)
}

// Scatter shares the root's src out among the members' dst.
func Scatter[T any](ctx context.Context, t *Team, dst, src []T, root int) error {
	var c call
	set(&c, OpScatter, len(dst), root, dst, src)
	if t.rank == root {
		c.need("src", len(src), len(dst)*t.Size())
	} else {
		c.src = nil
	}
	return t.run(ctx, &c)
}

// AllGather puts every member's src in every member's dst.
func AllGather[T any](ctx context.Context, t *Team, dst, src []T) error {
	var c call
	set(&c, OpAllGather, len(src), 0, dst, src)
	c.need("dst", len(dst), len(src)*t.Size())
	return t.run(ctx, &c)
}

// AllToAll sends block j of member i's src to block i of member j's dst.
func AllToAll[T any](ctx context.Context, t *Team, dst, src []T) error {
	var c call
	set(&c, OpAllToAll, len(src)/t.Size(), 0, dst, src)
	c.count = len(src)
	c.need("dst", len(dst), len(src))
	if len(src)%t.Size() != 0 {
		c.refusal = fmt.Errorf("%w: len(src) is %d and must be a multiple of the team's size, %d", errs.ErrInvalid, len(src), t.Size())
	}
	return t.run(ctx, &c)
}

// Reduce combines the members' src into the root's dst.
func Reduce[T any](ctx context.Context, t *Team, dst, src []T, operator Operator, root int) error {
	var c call
	set(&c, OpReduce, len(src), root, dst, src)
	if t.rank == root {
		c.need("dst", len(dst), len(src))
	} else {
		c.dst = nil
	}
	c.operator = operator
	return t.run(ctx, &c)
}

// AllReduce combines the members' src into every member's dst.
func AllReduce[T any](ctx context.Context, t *Team, dst, src []T, operator Operator) error {
	var c call
	set(&c, OpAllReduce, len(src), 0, dst, src)
	c.need("dst", len(dst), len(src))
	c.operator = operator
	return t.run(ctx, &c)
}

// ReduceScatter combines the members' src and shares the result out among their dst.
func ReduceScatter[T any](ctx context.Context, t *Team, dst, src []T, operator Operator) error {
	var c call
	set(&c, OpReduceScatter, len(dst), 0, dst, src)
	c.need("src", len(src), len(dst)*t.Size())
	c.count, c.operator = len(src), operator
	return t.run(ctx, &c)
}

// Scan combines the src of members 0 to r into member r's dst.
func Scan[T any](ctx context.Context, t *Team, dst, src []T, operator Operator) error {
	var c call
	set(&c, OpScan, len(src), 0, dst, src)
	c.need("dst", len(dst), len(src))
	c.operator = operator
	return t.run(ctx, &c)
}

// Split returns the team of the members that gave the same colour, ordered by
// key and then by their rank in t, or nil for a negative colour.
func (t *Team) Split(ctx context.Context, color, key int) (*Team, error) {
	type choice struct{ color, key int64 }
	choices := make([]choice, t.Size())
	var c call
	var id uint64
	set(&c, OpAllGather, 1, 0, choices, []choice{{int64(color), int64(key)}})
	c.op, c.elem = OpSplit, nil
	c.rest = func() error { // only the team's owner may read t.number
		id = ID("split", t.id, t.number, uint64(color))
		return nil
	}
	if err := t.run(ctx, &c); err != nil || color < 0 {
		return nil, err
	}
	var members []int
	for r := range choices {
		if choices[r].color == int64(color) {
			members = append(members, r)
		}
	}
	slices.SortStableFunc(members, func(a, b int) int { return cmp.Compare(choices[a].key, choices[b].key) })
	for i, r := range members {
		members[i] = t.members[r]
	}
	return t.node.add(id, "", members, t.latest)
}
