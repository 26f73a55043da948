package transport

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// inFlightTimeout bounds the wait for other processes to take up descriptors:
// Linux limits how many one user may have in flight.
const inFlightTimeout = 5 * time.Second

// ErrFilesLost says that the byte which carried descriptors came without them.
var ErrFilesLost = errors.New("the descriptors did not arrive: the limit on open files (ulimit -n) is reached, or a security policy forbids passing them")

// ReceiveFile is ReceiveFiles for one file. If the descriptor was lost on the way,
// its byte is consumed all the same.
func ReceiveFile(c *net.UnixConn) (*os.File, error) {
	files, err := ReceiveFiles(c, 1)
	if err != nil {
		return nil, err
	}
	return files[0], nil
}

// SendFiles passes copies of the files' descriptors, as one byte of c's stream.
func SendFiles(c *net.UnixConn, files ...*os.File) error {
	defer runtime.KeepAlive(files)
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, f := range files {
			fds[i] = int(f.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	for began := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		_, _, err := c.WriteMsgUnix([]byte{0}, rights, nil)
		if !errors.Is(err, unix.ETOOMANYREFS) || time.Since(began) > inFlightTimeout {
			return err
		}
	}
}

// ReceiveFiles returns exactly count files, or none.
func ReceiveFiles(c *net.UnixConn, count int) ([]*os.File, error) {
	control := make([]byte, unix.CmsgSpace(4*count))
	n, size, _, _, err := c.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if n == 0 {
		return nil, io.EOF
	}
	var files []*os.File
	messages, _ := unix.ParseSocketControlMessage(control[:size])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "received"))
		}
	}
	if len(files) != count {
		CloseFiles(files...)
		return nil, ErrFilesLost
	}
	return files, nil
}

// SocketPair returns two connected sockets, which children do not inherit.
func SocketPair() (a, b *os.File, err error) {
	// A child that inherited an end would hide this process's death.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return os.NewFile(uintptr(fds[0]), "bell"), os.NewFile(uintptr(fds[1]), "bell"), nil
}

// CloseFiles accepts files that are nil or closed.
func CloseFiles(files ...*os.File) {
	for _, f := range files {
		f.Close()
	}
}
