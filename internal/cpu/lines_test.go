package cpu

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestLinesCoverTheirBytesAndOutliveTheirMemory(t *testing.T) {
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	second := Lines(uintptr(unsafe.Pointer(&page[lineSize])))
	all := []Lines{0}
	for size, count := range map[int]Lines{1: 1, 64: 1, 65: 2, 512: 8, 1 << 20: 8} {
		lines := LinesAt(unsafe.Pointer(&page[lineSize+32]), size)
		require.Equal(t, second+count, lines, "%d bytes", size)
		all = append(all, lines)
	}
	require.NoError(t, unix.Munmap(page))
	for _, lines := range all {
		require.NotPanics(t, lines.PrefetchForWrite)
	}
}
