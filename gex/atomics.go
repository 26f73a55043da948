package gex

import (
	"context"
	"math"
	"unsafe"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/internal/plain"
	"github.com/activemsg/activemsg/internal/segment"
)

// Word is a type that remote atomics work on.
type Word interface {
	~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64
}

// Atomics is a range of a segment, seen as an array of words. Its operations are
// atomic among all ranks, the owner included, whichever transport each comes by;
// but not against puts, plain accesses, or atomics of another width.
//
// Each takes the index of a word, which must be aligned to its size, and returns
// the value that the word held before. The rules of [Runtime.Put] apply.
type Atomics[T Word] struct {
	rt  *Runtime
	ref segment.Ref
}

// AtomicsAt returns the words of r.
func AtomicsAt[T Word](rt *Runtime, r Ref) Atomics[T] { return Atomics[T]{rt, r.inner} }

// Load reads a word. It is the one operation allowed on a read-only segment.
//
//go:noinline
func (a Atomics[T]) Load(ctx context.Context, i int) (T, error) {
	return a.apply(ctx, i, segment.Load, 0, 0)
}

// Store sets a word to v.
//
//go:noinline
func (a Atomics[T]) Store(ctx context.Context, i int, v T) error {
	_, err := a.apply(ctx, i, segment.Store, v, 0)
	return err
}

// Swap sets a word to v.
//
//go:noinline
func (a Atomics[T]) Swap(ctx context.Context, i int, v T) (old T, err error) {
	return a.apply(ctx, i, segment.Swap, v, 0)
}

// CompareAndSwap sets a word to v if it has the bits of expected.
//
//go:noinline
func (a Atomics[T]) CompareAndSwap(ctx context.Context, i int, expected, v T) (old T, err error) {
	return a.apply(ctx, i, segment.CompareAndSwap, v, expected)
}

// Add adds v to a word. Integers wrap.
//
//go:noinline
func (a Atomics[T]) Add(ctx context.Context, i int, v T) (old T, err error) {
	return a.apply(ctx, i, segment.Add, v, 0)
}

// Min sets a word to min(word, v), as Go defines that.
//
//go:noinline
func (a Atomics[T]) Min(ctx context.Context, i int, v T) (old T, err error) {
	return a.apply(ctx, i, segment.Min, v, 0)
}

// Max sets a word to max(word, v), as Go defines that.
//
//go:noinline
func (a Atomics[T]) Max(ctx context.Context, i int, v T) (old T, err error) {
	return a.apply(ctx, i, segment.Max, v, 0)
}

// And sets an integer to word & v. For a float it fails with ErrInvalid.
//
//go:noinline
func (a Atomics[T]) And(ctx context.Context, i int, v T) (old T, err error) {
	return a.apply(ctx, i, segment.And, v, 0)
}

// Or sets an integer to word | v. For a float it fails with ErrInvalid.
//
//go:noinline
func (a Atomics[T]) Or(ctx context.Context, i int, v T) (old T, err error) {
	return a.apply(ctx, i, segment.Or, v, 0)
}

// Xor sets an integer to word ^ v. For a float it fails with ErrInvalid.
//
//go:noinline
func (a Atomics[T]) Xor(ctx context.Context, i int, v T) (old T, err error) {
	return a.apply(ctx, i, segment.Xor, v, 0)
}

// An AtomicOp names a method of Atomics, for [Atomics.Async].
type AtomicOp uint8

// The operations of [Atomics.Async], each named after the method that it starts.
const (
	AtomicLoad           = AtomicOp(segment.Load)
	AtomicStore          = AtomicOp(segment.Store)
	AtomicSwap           = AtomicOp(segment.Swap)
	AtomicCompareAndSwap = AtomicOp(segment.CompareAndSwap)
	AtomicAdd            = AtomicOp(segment.Add)
	AtomicMin            = AtomicOp(segment.Min)
	AtomicMax            = AtomicOp(segment.Max)
	AtomicAnd            = AtomicOp(segment.And)
	AtomicOr             = AtomicOp(segment.Or)
	AtomicXor            = AtomicOp(segment.Xor)
)

// Async starts an operation with v on a word. Both kinds of completion fire when
// it is done and *old, unless old is nil, has the value from before.
// AtomicCompareAndSwap expects what *old holds at the call, or zero. The rules of
// [Runtime.PutAsync] apply.
func (a Atomics[T]) Async(ctx context.Context, op AtomicOp, i int, v T, old *T, done ...Completion) error {
	var result []byte
	word, atomic := a.word(i), segment.Atomic{Op: segment.Op(op), Kind: kindOf[T](), Operand: toBits(v)}
	if old != nil {
		atomic.Expected, result = toBits(*old), plain.Bytes(old)
	}
	if maySkip(done) && ctx.Err() == nil {
		if bits, applied := a.rt.memory.TryApply(word, atomic); applied {
			if old != nil {
				*old = fromBits[T](bits)
			}
			return nil
		}
	}
	var room [4]completion.Watcher
	return a.rt.memory.StartApply(ctx, word, atomic, result, watch(a.rt.engine, room[:0], done))
}

// apply's callers are not inlined, so that their receiver travels in registers. A copy of
// it in memory stalls the processor, and makes a fetch-add take a fifth longer.
func (a *Atomics[T]) apply(ctx context.Context, i int, op segment.Op, v, expected T) (old T, err error) {
	atomic := segment.Atomic{Op: op, Kind: kindOf[T](), Operand: toBits(v), Expected: toBits(expected)}
	if ctx.Err() == nil && !a.rt.engine.MustNotWait() {
		if bits, applied := a.rt.memory.TryApply(a.word(i), atomic); applied {
			return fromBits[T](bits), nil
		}
	}
	bits, err := a.rt.memory.Apply(ctx, a.word(i), atomic)
	return fromBits[T](bits), err
}

func (a *Atomics[T]) word(i int) segment.Ref {
	size := int(unsafe.Sizeof(T(0)))
	return a.ref.Slice(min(max(i, math.MinInt/8), math.MaxInt/8)*size, size)
}

func toBits[T Word](v T) uint64 {
	if unsafe.Sizeof(v) == 4 {
		return uint64(*(*uint32)(unsafe.Pointer(&v)))
	}
	return *(*uint64)(unsafe.Pointer(&v))
}

func fromBits[T Word](bits uint64) T {
	if narrow := uint32(bits); unsafe.Sizeof(T(0)) == 4 {
		return *(*T)(unsafe.Pointer(&narrow))
	}
	return *(*T)(unsafe.Pointer(&bits))
}

func kindOf[T Word]() segment.Kind {
	switch one := T(1); {
	case one/2 != 0:
		return segment.Float
	case -one < 0:
		return segment.Signed
	}
	return segment.Unsigned
}
