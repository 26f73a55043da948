package cpu

import (
	"bytes"
	"os"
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
	others := *allowed
	others.Clear(currentCore())
	return visit(&others, allowed)
}

// Spread takes the calling thread, which is one of several that outnumber their
// cores, to the core that its place among them gives it. It does nothing unless
// about that many threads want a core: with fewer or more, places mean nothing.
func Spread(place, threads int) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed, home unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	core := -1
	for left := place % allowed.Count(); left >= 0; {
		if core++; allowed.IsSet(core) {
			left--
		}
	}
	if home.Set(core); core == currentCore() {
		return
	}
	if n := runnable(); n >= threads && n <= threads+2 {
		visit(&home, &allowed)
	}
}

// visit moves the locked thread to one of the cores, and lets it use all again.
func visit(cores, all *unix.CPUSet) bool {
	// The filter of a systemd service may kill the process for trying.
	if mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); mode != 0 && os.Getenv("INVOCATION_ID") != "" {
		return false
	}
	return unix.SchedSetaffinity(0, cores) == nil && unix.SchedSetaffinity(0, all) == nil
}

func currentCore() int {
	var core uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0) // at worst it says 0
	return int(core)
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
