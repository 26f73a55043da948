package rma

import (
	"runtime"
	"unsafe"

	"github.com/activemsg/activemsg/internal/race"
	"github.com/activemsg/activemsg/internal/segment"
)

// The short path serves a small access to an allocated segment that the general path has
// lately found in this address space, with no pin and no completion slot. That more than
// doubles the speed of an 8-byte put. When it declines, the general path either says what
// is wrong or reaches the memory another way.

// maxShortCopy is the size beyond which a copy dwarfs the general path.
const maxShortCopy = 64 << 10

// TryCopy performs a put or get on the short path, and says whether it did.
func (m *Memory) TryCopy(r segment.Ref, local []byte, access segment.Access) bool {
	s, at := m.recent.Peek(r, access)
	if at == nil || r.Len != uint64(len(local)) || len(local) > maxShortCopy {
		return false
	}
	dst, src := unsafe.Pointer(unsafe.SliceData(local)), at
	if access == segment.Write {
		dst, src = src, dst
	}
	race.Release()
	if len(local) == 8 {
		*(*[8]byte)(dst) = *(*[8]byte)(src)
	} else {
		copy(unsafe.Slice((*byte)(dst), len(local)), unsafe.Slice((*byte)(src), len(local)))
	}
	race.Acquire()
	m.count.direct(len(local))
	// Free may have replaced the memory with zeros meanwhile. A put then counts as made just
	// before Free, but a get may have read the zeros.
	done := access == segment.Write || !s.Retired()
	runtime.KeepAlive(s)
	return done
}

// TryApply performs an atomic on the short path, and says whether it did. Unlike a get, it
// holds the data: the owner may free the segment because it has seen the result.
func (m *Memory) TryApply(r segment.Ref, a segment.Atomic) (old uint64, done bool) {
	s, at := m.recent.Peek(r, a.Access())
	if at == nil || !a.Exists(r.Len) {
		return 0, false
	}
	if !s.Hold(&m.count.shortAtomics) {
		old, done, err := m.applyDirect(r, a)
		return old, done && err == nil
	}
	race.Release()
	old, done = a.Apply(unsafe.Slice((*byte)(at), r.Len))
	race.Acquire()
	m.count.shortAtomics.Release()
	return old, done
}
