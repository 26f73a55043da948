//go:build !linux

package launch

import "syscall"

// rankAttributes gives a rank its own process group. Such a background group
// may not read its controlling terminal, so the rank that is to read it gets a
// session of its own.
func rankAttributes(takesTerminal bool) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: !takesTerminal, Setsid: takesTerminal}
}

// Orphans are adopted on Linux only.
func becomeSubreaper() bool      { return false }
func reapOrphans(func(int) bool) {}
func killOrphans()               {}
