package cpu

import "golang.org/x/sys/unix"

// Yield offers this thread's core to another process.
func Yield() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
