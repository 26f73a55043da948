package segment

import "unsafe"

// From 1 MiB on, Go's copy on amd64 uses stores that bypass the cache. That
// costs a third of the speed while both sides would fit in the cache, and
// nearly doubles it once they would not.
const (
	cachedPiece   = 512 << 10
	cachedUpTo    = 16 << 20
	streamedPiece = 4 << 20 // copy cannot be preempted, so the collector waits for each piece
)

// Copy is copy for slices of one length, in the pieces that are fastest.
func Copy(dst, src []byte) {
	if len(src) <= cachedPiece {
		copy(dst, src)
		return
	}
	copyLarge(dst, src)
}

func copyLarge(dst, src []byte) {
	piece := cachedPiece
	switch ahead := uintptr(unsafe.Pointer(&dst[0])) - uintptr(unsafe.Pointer(&src[0])); {
	case ahead < uintptr(len(src)): // an early piece would overwrite a later one's source
		piece = len(src)
	case len(src) > cachedUpTo:
		piece = streamedPiece
	}
	for len(src) > 0 {
		n := copyPiece(dst, src[:min(piece, len(src))])
		dst, src = dst[n:], src[n:]
	}
}

// copyPiece is a call of its own so that its prologue can yield to the scheduler.
//
//go:noinline
func copyPiece(dst, src []byte) int { return copy(dst, src) }
