package collective

import (
	"context"
	"fmt"
	"slices"

	"github.com/activemsg/activemsg/gex/internal/collective/schedule"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/plain"
)

// The collectives of varying length. Each moves the lengths first, as a
// collective of fixed length would, so the members have none to disagree on.

// maxVarying bounds the bytes of a call's parts together, and so what a peer's
// word can make this rank allocate.
const maxVarying = 1 << 36

// varying runs op: first a stage of the given shape from the lengths that this
// rank gives to those that it learns, then move with those as blocks.
func varying[T any](ctx context.Context, t *Team, c *call, op, shape Op, root int, given []int64, move func(learnt schedule.Blocks) error) error {
	learnt, n := make([]int64, t.Size()), 1
	if shape == OpBroadcast {
		n = t.Size()
		copy(learnt, given) // a broadcast that is too large to piggyback sends the root's dst
	}
	set(c, shape, n, root, learnt, given)
	c.op, c.elem, c.count = op, typeOf[T]{}, varies
	c.rest = func() error {
		lengths, room := make([]int, len(learnt)), maxVarying/int64(max(1, plain.Size[T]()))
		for r, n := range learnt {
			room -= n
			if n < 0 || room < 0 {
				return fmt.Errorf("%w: the parts come to more than %d GiB", errs.ErrTooLarge, maxVarying>>30)
			}
			lengths[r] = int(n)
		}
		return move(schedule.Varying(lengths))
	}
	return t.run(ctx, c)
}

// moveParts runs a schedule whose Src is parts, side by side.
func moveParts[T any](t *Team, dst []T, parts [][]T, run func(p *schedule.Plan, src schedule.Blocks)) error {
	if plain.Size[T]() == 0 {
		return nil
	}
	m, lengths := &t.mover, make([]int, len(parts))
	m.load(&stage{width: plain.Size[T](), dst: plain.SliceBytes(dst)})
	m.parts = make([][]byte, len(parts))
	for i, part := range parts {
		m.parts[i], lengths[i] = plain.SliceBytes(part), len(part)
	}
	m.layout = schedule.Varying(lengths)
	run(&m.plan, m.layout)
	return m.unload()
}

func lengthsOf[T any](parts ...[]T) []int64 {
	lengths := make([]int64, len(parts))
	for i, part := range parts {
		lengths[i] = int64(len(part))
	}
	return lengths
}

// newParts returns a vector and its blocks, which appending cannot join. It uses buf
// if that has the capacity.
func newParts[T any](buf []T, b schedule.Blocks, size int) (whole []T, parts [][]T) {
	if buf == nil || cap(buf) < b.Start(size) {
		buf = make([]T, b.Start(size))
	}
	whole, parts = buf[:b.Start(size)], make([][]T, size)
	for r := range parts {
		parts[r] = whole[b.Start(r):b.Start(r+1):b.Start(r+1)]
	}
	return whole, parts
}

func unlessFailed[T any](result []T, err error) ([]T, error) {
	if err != nil {
		return nil, err
	}
	return result, nil
}

// GatherVarying returns every member's src at the root, and nil elsewhere.
func GatherVarying[T any](ctx context.Context, t *Team, src []T, root int) (parts [][]T, err error) {
	err = varying[T](ctx, t, new(call), OpGatherVarying, OpAllGather, root, lengthsOf(src), func(b schedule.Blocks) error {
		var dst []T
		if t.rank == root {
			dst, parts = newParts[T](nil, b, t.Size())
		}
		return moveParts(t, dst, [][]T{src}, func(p *schedule.Plan, _ schedule.Blocks) { p.Gather(b, root) })
	})
	return unlessFailed(parts, err)
}

// AllGatherVarying returns every member's src.
func AllGatherVarying[T any](ctx context.Context, t *Team, src []T) ([][]T, error) {
	return allGatherVarying(ctx, t, OpAllGatherVarying, src)
}

// Offers is the AllGatherVarying of a collective allocation, which matches no other call.
func (t *Team) Offers(ctx context.Context, own []byte) ([][]byte, error) {
	return allGatherVarying(ctx, t, OpAlloc, own)
}

func allGatherVarying[T any](ctx context.Context, t *Team, op Op, src []T) (parts [][]T, err error) {
	err = varying[T](ctx, t, new(call), op, OpAllGather, 0, lengthsOf(src), func(b schedule.Blocks) error {
		var dst []T
		dst, parts = newParts[T](nil, b, t.Size())
		return moveParts(t, dst, [][]T{src}, func(p *schedule.Plan, _ schedule.Blocks) { p.AllGather(b) })
	})
	return unlessFailed(parts, err)
}

// ScatterVarying returns this member's part of the root's.
func ScatterVarying[T any](ctx context.Context, t *Team, parts [][]T, root int) (dst []T, err error) {
	var c call
	if t.rank == root {
		c.need("parts", len(parts), t.Size())
	} else {
		parts = nil
	}
	err = varying[T](ctx, t, &c, OpScatterVarying, OpBroadcast, root, lengthsOf(parts...), func(b schedule.Blocks) error {
		dst = make([]T, b.Len(t.rank))
		return moveParts(t, dst, parts, func(p *schedule.Plan, _ schedule.Blocks) { p.Scatter(b, root) })
	})
	return unlessFailed(dst, err)
}

// AllToAllVarying sends parts[r] to member r, and returns what each member sent here,
// side by side in whole. That is buf's memory if buf has the capacity, and no part lies there.
func AllToAllVarying[T any](ctx context.Context, t *Team, buf []T, parts [][]T) (whole []T, received [][]T, err error) {
	var c call
	c.need("parts", len(parts), t.Size())
	if slices.ContainsFunc(parts, func(part []T) bool { return plain.Overlap(part, buf[:cap(buf)]) }) {
		buf = nil
	}
	err = varying[T](ctx, t, &c, OpAllToAllVarying, OpAllToAll, 0, lengthsOf(parts...), func(in schedule.Blocks) error {
		whole, received = newParts(buf, in, t.Size())
		return moveParts(t, whole, parts, func(p *schedule.Plan, out schedule.Blocks) { p.AllToAllVarying(out, in) })
	})
	if err != nil {
		return nil, nil, err
	}
	return whole, received, nil
}
