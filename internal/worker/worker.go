// Package worker starts a child process that is linked to its parent by an inherited socket, and
// finds that socket in the child.
package worker

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/activemsg/activemsg/internal/transport"
)

// Variable has the socket's descriptor and inode. By the inode, a worker's own children know
// that the descriptor is not theirs.
const Variable = "GEX_WORKER"

// outputDelay bounds the wait for a worker's output, which its children may hold open.
const outputDelay = time.Second

// A Process is a worker that has been started.
type Process struct {
	// Ended is closed once the process has been waited for.
	Ended chan struct{}
	cmd   *exec.Cmd
	err   error
}

// Start starts cmd, and returns the parent's end of its pipe.
func Start(cmd *exec.Cmd) (*Process, *Pipe, error) {
	ours, theirs, err := transport.SocketPair()
	if err != nil {
		return nil, nil, err
	}
	defer theirs.Close()
	pipe, err := newPipe(ours)
	if err != nil {
		return nil, nil, err
	}
	const firstExtra = 3
	cmd.Env = append(cmd.Environ(), fmt.Sprint(Variable, "=", firstExtra+len(cmd.ExtraFiles), ":", inode(int(theirs.Fd()))))
	cmd.ExtraFiles, cmd.WaitDelay = append(slices.Clip(cmd.ExtraFiles), theirs), cmp.Or(cmd.WaitDelay, outputDelay)
	dieWithParent(cmd)

	p, started := &Process{Ended: make(chan struct{}), cmd: cmd}, make(chan error)
	go func() {
		runtime.LockOSThread() // The child dies with the thread that has started it.
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.Ended)
		}
	}()
	if err := <-started; err != nil {
		pipe.Close()
		return nil, nil, err
	}
	return p, pipe, nil
}

// End waits for the process, and kills it once ctx has ended. It returns the error of exec.Cmd.Wait.
func (p *Process) End(ctx context.Context) error {
	select {
	case <-p.Ended:
	case <-ctx.Done():
		_ = p.cmd.Process.Kill() // It fails if the process has just ended.
		<-p.Ended
	}
	return p.err
}

var taken atomic.Bool

// Inherited returns the pipe of a process that is a worker, to its first caller, and else nil.
func Inherited(variable string) (*Pipe, error) {
	var fd int
	var want uint64
	if n, _ := fmt.Sscanf(variable, "%d:%d", &fd, &want); n != 2 || want == 0 || inode(fd) != want || taken.Swap(true) {
		return nil, nil
	}
	return newPipe(os.NewFile(uintptr(fd), "parent"))
}

// inode returns that of a socket, or 0.
func inode(fd int) uint64 {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return 0
	}
	return max(1, stat.Ino) // Some systems give sockets none.
}
