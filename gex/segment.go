package gex

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/activemsg/activemsg/gex/internal/rma"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/plain"
	"github.com/activemsg/activemsg/internal/segment"
)

// Causes of remote memory's errors, to match with errors.Is. An access that is
// refused for one of the first four from its start writes nothing.
var (
	// ErrOutOfRange: a range passes the end of its reference or segment.
	ErrOutOfRange = errs.ErrOutOfRange
	// ErrStaleReference: the segment was freed, or never existed.
	ErrStaleReference = errs.ErrStaleReference
	// ErrReadOnly: a peer tried to write a read-only segment.
	ErrReadOnly = errs.ErrReadOnly
	// ErrMisaligned: the address of an atomic or a view does not suit its type.
	ErrMisaligned = errs.ErrMisaligned
	// ErrNoMemory: the system refused an allocation.
	ErrNoMemory = errs.ErrNoMemory
	// ErrNotMapped: see Runtime.Map.
	ErrNotMapped = errs.ErrNotMapped
)

// A Segment is memory of this rank that any rank with a [Ref] to it can access.
type Segment struct {
	memory *rma.Memory
	inner  *segment.Segment
}

// A SegmentOption modifies a new segment.
type SegmentOption struct{ readOnly bool }

// ReadOnly refuses peers' writes to the segment. Its owner may still write.
func ReadOnly() SegmentOption { return SegmentOption{readOnly: true} }

// Alloc returns a segment of size bytes, zeroed and aligned to a page. It may be
// called at any time before Close. Pages cost nothing until they are touched.
// Peers on this host map the segment, so their accesses are loads and stores.
func (rt *Runtime) Alloc(size int, options ...SegmentOption) (*Segment, error) {
	inner, err := rt.memory.Alloc(size, slices.Contains(options, ReadOnly()))
	if err != nil {
		return nil, failed("Alloc", err)
	}
	return &Segment{rt.memory, inner}, nil
}

// Register returns a segment made of buf, whose accesses this rank's runtime
// serves. Registering the same slice again gives the same Ref, which stays good
// until Free has been called as many times.
func (rt *Runtime) Register(buf []byte, options ...SegmentOption) (*Segment, error) {
	inner, err := rt.memory.Register(buf, slices.Contains(options, ReadOnly()))
	if err != nil {
		return nil, failed("Register", err)
	}
	return &Segment{rt.memory, inner}, nil
}

// Alloc is a collective that allocates a segment on each member; their sizes may
// differ. It returns this member's, and a reference to every member's, by rank in
// the team. If it fails on one member it fails on all, with that member's cause.
func (t *Team) Alloc(ctx context.Context, size int, options ...SegmentOption) (*Segment, []Ref, error) {
	core, err := t.turn(ctx)
	if err != nil {
		return nil, nil, failed("Alloc", err)
	}
	own, err := t.rt.memory.Alloc(size, slices.Contains(options, ReadOnly()))
	offers, gatherErr := core.Offers(ctx, rma.Offer(own, err))
	if gatherErr != nil {
		err = errors.Join(err, gatherErr)
	}
	refs := make([]Ref, len(offers))
	for i := 0; err == nil && i < len(offers); i++ {
		refs[i].inner, err = rma.Accept(offers[i], core.Members()[i])
	}
	if err != nil {
		if own != nil {
			_ = t.rt.memory.Free(own) // nobody else has it
		}
		return nil, nil, failed("Alloc", err)
	}
	return &Segment{t.rt.memory, own}, refs, nil
}

// Bytes returns the segment's memory. After Free or Close, an allocated segment's
// data is gone: a slice that was kept reads zeros and reaches nobody.
func (s *Segment) Bytes() []byte { return s.inner.Bytes() }

// Ref returns a reference to the whole segment.
func (s *Segment) Ref() Ref { return Ref{s.inner.Ref()} }

// Free ends the segment, or one registration of it, without waiting for any peer.
// Later accesses fail with ErrStaleReference, and those under way may. Once the
// last Free of a registered slice returns, the runtime does not touch it again.
// Close frees all segments.
func (s *Segment) Free() error { return failed("Free", s.memory.Free(s.inner)) }

// View returns b as a slice of a pointer-free type, without copying. b must be
// aligned for T and hold a whole number of them.
func View[T any](b []byte) ([]T, error) {
	var zero T
	switch size, err := plain.Size[T](), plain.Check[T](); {
	case err != nil:
		return nil, failed("View", err)
	case size == 0 || len(b)%size != 0:
		return nil, failed("View", fmt.Errorf("%w: %d bytes are not a whole number of %T, of %d bytes each", ErrInvalid, len(b), zero, size))
	case len(b) > 0 && uintptr(unsafe.Pointer(&b[0]))%unsafe.Alignof(zero) != 0:
		return nil, failed("View", fmt.Errorf("%w: a %T must start at a multiple of %d bytes", ErrMisaligned, zero, unsafe.Alignof(zero)))
	}
	return plain.Slice[T](b), nil
}

// Bytes returns a slice of numbers as bytes, without copying. For other
// pointer-free types, see [BytesOf].
func Bytes[T Number](s []T) []byte { return plain.SliceBytes(s) }

// BytesOf is Bytes for any type, and fails if that holds a pointer.
func BytesOf[T any](s []T) ([]byte, error) {
	if err := plain.Check[T](); err != nil {
		return nil, failed("BytesOf", err)
	}
	return plain.SliceBytes(s), nil
}

// Map returns once r's segment is mapped here, so that accesses to it are loads
// and stores. No program needs it: on shared memory the first access starts the
// same work in the background. It also retries whatever has failed before, the
// pair's rings included. If the segment cannot be mapped, the error matches
// ErrNotMapped and says why, and accesses go on through the owner.
func (rt *Runtime) Map(ctx context.Context, r Ref) error {
	return failed("Map", rt.memory.Map(ctx, r.inner))
}
