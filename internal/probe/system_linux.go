package probe

import (
	"fmt"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Supported is nil where ranks can be asked.
func Supported() error { return nil }

// userOf returns the user at the other end, as of its listen or connect.
func userOf(conn *net.UnixConn) (uid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var credentials *unix.Ucred
	if failed := raw.Control(func(fd uintptr) {
		credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); failed != nil {
		return 0, failed
	}
	if err != nil {
		return 0, err
	}
	return int(credentials.Uid), nil
}

// socketNames returns the names of this network namespace's Unix sockets. Some
// come more than once.
func socketNames() (names []string, _ error) {
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, fmt.Errorf("cannot list this host's sockets, for which /proc must be mounted: %w", err)
	}
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) == 8 {
			names = append(names, fields[7])
		}
	}
	return names, nil
}

// stopped says whether a signal or a debugger has stopped a process.
func stopped(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	state := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	return len(state) > 0 && strings.EqualFold(state[0], "T")
}

// owned says whether a process is this user's.
func owned(pid int) bool {
	var stat unix.Stat_t
	return unix.Stat(fmt.Sprint("/proc/", pid), &stat) == nil && int(stat.Uid) == os.Geteuid()
}
