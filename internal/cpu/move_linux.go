package cpu

import (
	"bytes"
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

const unknown = 1 << 30

// Move takes the calling thread off a core that it shares, if one of its others
// must be idle, and says whether it did. The kernel leaves two threads that keep
// yielding to each other together for tens of milliseconds. The thread's
// affinity ends as it was.
func Move() bool {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	return unix.SchedGetaffinity(0, &allowed) == nil && runnable() <= allowed.Count() && leaveCore(&allowed)
}

func leaveCore(allowed *unix.CPUSet) bool {
	var core uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0) // at worst the thread leaves core 0
	others := *allowed
	others.Clear(int(core))
	return unix.SchedSetaffinity(0, &others) == nil && unix.SchedSetaffinity(0, allowed) == nil
}

// runnable returns the number of the host's threads that want a core now, or unknown.
func runnable() int {
	fd, err := unix.Open("/proc/loadavg", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return unknown
	}
	defer unix.Close(fd)
	var text [128]byte // "0.20 0.18 0.12 2/80 11206"
	n, _ := unix.Read(fd, text[:])
	before, _, _ := bytes.Cut(text[:max(n, 0)], []byte("/"))
	count, err := strconv.Atoi(string(before[bytes.LastIndexByte(before, ' ')+1:]))
	if err != nil || count == 0 { // some sandboxes always say 0
		return unknown
	}
	return count
}
