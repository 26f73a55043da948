package gex

import (
	"context"

	"github.com/activemsg/activemsg/gex/internal/collective"
)

// An Op is the operator of a reduction. It need not commute.
//
// Every reduction applies it along one binary tree over rank order, whatever
// the length of the vector and the transport, so floating-point results have the
// same bits on every rank and in every run. With P the largest power of two not
// above the team's size N, the first 2(N-P) ranks combine in pairs; the P values
// left then combine as a perfect binary tree. For six ranks:
//
//	((x0 ∘ x1) ∘ (x2 ∘ x3)) ∘ (x4 ∘ x5)
type Op[T any] struct{ operator collective.Operator }

// Integer is the integer types.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 |
		~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

// Real is the integer and floating-point types.
type Real interface{ Integer | ~float32 | ~float64 }

// Number is the integer, floating-point and complex types.
type Number interface {
	Real | ~complex64 | ~complex128
}

// Sum returns the operator that adds. Integers wrap around.
func Sum[T Number]() Op[T] { return Op[T]{collective.Sum[T]{}} }

// Product returns the operator that multiplies. Integers wrap around.
func Product[T Number]() Op[T] { return Op[T]{collective.Product[T]{}} }

// Min returns the operator of the built-in min: a NaN anywhere gives NaN.
func Min[T Real]() Op[T] { return Op[T]{collective.Min[T]{}} }

// Max returns the operator of the built-in max: a NaN anywhere gives NaN.
func Max[T Real]() Op[T] { return Op[T]{collective.Max[T]{}} }

// And returns the operator of bitwise and.
func And[T Integer]() Op[T] { return Op[T]{collective.And{}} }

// Or returns the operator of bitwise or.
func Or[T Integer]() Op[T] { return Op[T]{collective.Or{}} }

// Xor returns the operator of bitwise exclusive or.
func Xor[T Integer]() Op[T] { return Op[T]{collective.Xor{}} }

// OpFunc returns the operator that calls f, with left from lower ranks than
// right. All members must give the same pure function, which is not checked. It
// runs on the goroutine that called the collective.
func OpFunc[T any](f func(left, right T) T) Op[T] {
	if f == nil {
		return Op[T]{}
	}
	return Op[T]{collective.Custom[T](f)}
}

// AllReduce sets every member's dst[i] to the combination of all members'
// src[i]. See [Team] for the rules that all collectives share.
func AllReduce[T any](ctx context.Context, t *Team, dst, src []T, op Op[T]) error {
	core, err := t.unwrap().AwaitStarted(ctx)
	if err != nil {
		return err
	}
	return collective.AllReduce(ctx, core, dst, src, op.operator)
}

// AllReduceValue is [AllReduce] for one value.
func AllReduceValue[T any](ctx context.Context, t *Team, v T, op Op[T]) (T, error) {
	one := []T{v}
	err := AllReduce(ctx, t, one, one, op)
	return one[0], err
}

// Reduce is [AllReduce] with the result at the root only. Elsewhere dst is ignored.
func Reduce[T any](ctx context.Context, t *Team, dst, src []T, op Op[T], root int) error {
	core, err := t.unwrap().AwaitStarted(ctx)
	if err != nil {
		return err
	}
	return collective.Reduce(ctx, core, dst, src, op.operator, root)
}

// ReduceScatter reduces src, which is t.Size() times as long as dst, and puts
// block r of the result in member r's dst.
func ReduceScatter[T any](ctx context.Context, t *Team, dst, src []T, op Op[T]) error {
	core, err := t.unwrap().AwaitStarted(ctx)
	if err != nil {
		return err
	}
	return collective.ReduceScatter(ctx, core, dst, src, op.operator)
}

// Scan sets member r's dst[i] to the combination of src[i] on members 0 to r,
// along the tree of [Op] with the later ranks left out.
func Scan[T any](ctx context.Context, t *Team, dst, src []T, op Op[T]) error {
	core, err := t.unwrap().AwaitStarted(ctx)
	if err != nil {
		return err
	}
	return collective.Scan(ctx, core, dst, src, op.operator)
}
