package segment

import (
	"fmt"
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/activemsg/activemsg/internal/errs"
)

// Op is an atomic operation. The values are on the wire.
type Op uint8

// The operations. Those from And on are for integers.
const (
	Load Op = iota
	Store
	Swap
	CompareAndSwap
	Add
	Min
	Max
	And
	Or
	Xor
)

// Kind says how to read the bits of a word. The values are on the wire.
type Kind uint8

// The kinds.
const (
	Unsigned Kind = iota
	Signed
	Float
)

// An Atomic is an operation with its operands, as bits. The width is that of
// the memory it is applied to.
type Atomic struct {
	Op       Op
	Kind     Kind
	Operand  uint64
	Expected uint64 // for CompareAndSwap
}

// Access returns what the operation needs of its segment.
func (a Atomic) Access() Access { return a.Op != Load }

// Exists says whether there is such an operation for words of a width.
func (a Atomic) Exists(width uint64) bool {
	return a.Op <= Xor && a.Kind <= Float && (a.Kind != Float || a.Op < And) && (width == 4 || width == 8)
}

// Check is Exists with a reason.
func (a Atomic) Check(width uint64) error {
	if a.Exists(width) {
		return nil
	}
	if a.Kind == Float && a.Op >= And && a.Op <= Xor {
		return fmt.Errorf("%w: the bitwise atomics are for integers, not floats", errs.ErrInvalid)
	}
	return fmt.Errorf("%w: no atomic operation %d on %d-byte words of kind %d", errs.ErrInvalid, a.Op, width, a.Kind)
}

// Apply performs a checked operation on word and returns the bits it held
// before. It reports false, and does nothing, if word is misaligned.
func (a Atomic) Apply(word []byte) (old uint64, aligned bool) {
	p := unsafe.Pointer(unsafe.SliceData(word))
	switch {
	case uintptr(p)&uintptr(len(word)-1) != 0:
		return 0, false
	case len(word) == 4:
		return uint64(a.apply32((*uint32)(p))), true
	case a.Op == Add && a.Kind != Float:
		return atomic.AddUint64((*uint64)(p), a.Operand) - a.Operand, true
	}
	return a.apply64((*uint64)(p)), true
}

func (a Atomic) apply64(p *uint64) uint64 {
	if a.Op == Store || a.Op == Swap {
		return atomic.SwapUint64(p, a.Operand)
	}
	for {
		old := atomic.LoadUint64(p)
		var next uint64
		switch {
		case a.Op < Add || a.Op > Max:
			next = combineBits(a.Op, old, a.Operand, a.Expected)
		case a.Kind == Float:
			next = math.Float64bits(combine(a.Op, math.Float64frombits(old), math.Float64frombits(a.Operand)))
		case a.Kind == Signed:
			next = uint64(combine(a.Op, int64(old), int64(a.Operand)))
		default:
			next = combine(a.Op, old, a.Operand)
		}
		// A Load must not write: its page may be mapped read-only.
		if next == old || atomic.CompareAndSwapUint64(p, old, next) {
			return old
		}
	}
}

func (a Atomic) apply32(p *uint32) uint32 {
	operand := uint32(a.Operand)
	switch {
	case a.Op == Add && a.Kind != Float:
		return atomic.AddUint32(p, operand) - operand
	case a.Op == Store || a.Op == Swap:
		return atomic.SwapUint32(p, operand)
	}
	for {
		old := atomic.LoadUint32(p)
		var next uint32
		switch {
		case a.Op < Add || a.Op > Max:
			next = combineBits(a.Op, old, operand, uint32(a.Expected))
		case a.Kind == Float:
			next = math.Float32bits(combine(a.Op, math.Float32frombits(old), math.Float32frombits(operand)))
		case a.Kind == Signed:
			next = uint32(combine(a.Op, int32(old), int32(operand)))
		default:
			next = combine(a.Op, old, operand)
		}
		if next == old || atomic.CompareAndSwapUint32(p, old, next) {
			return old
		}
	}
}

func combine[T int32 | uint32 | int64 | uint64 | float32 | float64](op Op, old, operand T) T {
	switch op {
	case Min:
		return min(old, operand)
	case Max:
		return max(old, operand)
	}
	return old + operand
}

func combineBits[T uint32 | uint64](op Op, old, operand, expected T) T {
	switch {
	case op == And:
		return old & operand
	case op == Or:
		return old | operand
	case op == Xor:
		return old ^ operand
	case op == CompareAndSwap && old == expected:
		return operand
	}
	return old
}
