package cpu

import "unsafe"

// Lines are consecutive cache lines: the address of the first, with their number in its low
// bits. They serve only for hints, so they may outlive their memory. The zero value has none.
type Lines uint64

const lineSize, mostLines = 64, 8

// LinesAt returns the lines that size bytes take from the line that p lies in, up to 8.
// size is positive.
func LinesAt(p unsafe.Pointer, size int) Lines {
	return Lines(uintptr(p)&^(lineSize-1)) + Lines(min(uint(size+lineSize-1)/lineSize, mostLines))
}

// PrefetchForWrite starts to fetch the lines for later stores.
func (l Lines) PrefetchForWrite() {
	if l != 0 {
		prefetchForWrite(l)
	}
}
