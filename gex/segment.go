package gex

import (
	"context"
	"slices"

	"github.com/activemsg/activemsg/gex/internal/rma"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/plain"
	"github.com/activemsg/activemsg/internal/segment"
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
// Once the process uses half of its descriptors or mappings, a new segment is
// private memory instead, whose accesses this rank's runtime serves.
func (rt *Runtime) Alloc(size int, options ...SegmentOption) (*Segment, error) {
	inner, err := rt.memory.Alloc(size, slices.Contains(options, ReadOnly()))
	if err != nil {
		return nil, errs.Failed("Alloc", err)
	}
	return &Segment{rt.memory, inner}, nil
}

// Expose returns a segment made of buf, whose accesses this rank's runtime
// serves. Exposing the same slice again gives the same Ref, which stays good
// until Free has been called as many times.
func (rt *Runtime) Expose(buf []byte, options ...SegmentOption) (*Segment, error) {
	inner, err := rt.memory.Expose(buf, slices.Contains(options, ReadOnly()))
	if err != nil {
		return nil, errs.Failed("Expose", err)
	}
	return &Segment{rt.memory, inner}, nil
}

// Alloc is a collective that allocates a segment on each member; their sizes may
// differ. It returns this member's, and a reference to every member's, by rank in
// the team. If it fails on one member it fails on all, with that member's cause.
func (t *Team) Alloc(ctx context.Context, size int, options ...SegmentOption) (*Segment, []Ref, error) {
	own, all, err := t.unwrap().Alloc(ctx, size, slices.Contains(options, ReadOnly()))
	if err != nil {
		return nil, nil, errs.Failed("Alloc", err)
	}
	refs := make([]Ref, len(all))
	for i := range all {
		refs[i].inner = all[i]
	}
	return &Segment{t.rt.memory, own}, refs, nil
}

// Bytes returns the segment's memory. After Free or Close, an allocated segment's
// data is gone: once this rank has ended the accesses under way, a slice that
// was kept reads zeros and reaches nobody.
func (s *Segment) Bytes() []byte { return s.inner.Bytes() }

// Ref returns a reference to the whole segment.
func (s *Segment) Ref() Ref { return Ref{s.inner.Ref()} }

// Free ends the segment, or undoes one Expose, without waiting for any peer.
// Later accesses fail with ErrStaleReference, and those under way may. Once the
// last Free of an exposed slice returns, the runtime does not touch it again.
// Close frees all segments.
func (s *Segment) Free() error { return errs.Failed("Free", s.memory.Free(s.inner)) }

// Map returns once r's segment is mapped here, so that accesses to it are loads
// and stores. No program needs it: on shared memory the first access starts the
// same work in the background. It also retries whatever has failed before, the
// pair's rings included. If the segment cannot be mapped, the error matches
// ErrNotMapped and says why, and accesses go on through the owner. It also matches
// ErrHostLimit if this process is short of descriptors or mappings.
func (rt *Runtime) Map(ctx context.Context, r Ref) error {
	return errs.Failed("Map", rt.memory.Map(ctx, r.inner))
}

// MapView maps r's segment, as [Runtime.Map] does, and returns r's range as a slice, for
// plain loads and stores. T is as for [View]. They are ordered with other ranks' only by
// a message, a collective or an atomic between them. A peer's read-only segment has no view.
//
// A slice that is kept too long is as harmless as the owner's: soon after Free, the
// owner's failure or Close, it reads zeros and reaches nobody.
func MapView[T any](ctx context.Context, rt *Runtime, r Ref) ([]T, error) {
	mem, err := rt.memory.View(ctx, r.inner)
	if err != nil {
		return nil, errs.Failed("MapView", err)
	}
	view, err := plain.View[T](mem)
	return view, errs.Failed("MapView", err)
}
