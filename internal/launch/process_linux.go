package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// rankAttributes gives a rank its own process group. Such a background group
// may not read its controlling terminal, so the rank that is to read it lets go
// of it as that, and keeps it as a plain device.
func rankAttributes(takesTerminal bool) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Noctty: takesTerminal, Pdeathsig: syscall.SIGKILL}
}

// becomeSubreaper has orphaned descendants become children of this process. It
// declines if there are children already, as a shell leaves behind for >(tee):
// those must not be taken for orphans.
func becomeSubreaper() bool {
	if _, err := os.Stat(fmt.Sprintf("/proc/self/task/%d/children", os.Getpid())); err != nil || children() != nil {
		return false
	}
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == nil
}

func children() (pids []int) {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list) // its thread may have ended
		for field := range strings.FieldsSeq(string(text)) {
			if pid, err := strconv.Atoi(field); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// reapOrphans collects the orphans that have exited.
func reapOrphans(started func(pid int) bool) {
	for _, pid := range children() {
		if !started(pid) {
			_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
		}
	}
}

// killOrphans kills every child, and then the children that those leave behind.
func killOrphans() {
	for killed := true; killed; {
		killed = false
		for _, pid := range children() {
			if unix.Kill(pid, unix.SIGKILL) == nil {
				_, _ = unix.Wait4(pid, nil, 0, nil)
				killed = true
			}
		}
	}
}
