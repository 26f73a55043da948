package launch

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// maxPipe is the most that a pipe can hold, unless root has raised the limit.
const maxPipe = 1 << 20

// copyOutput copies until the pipe ends. A read deadline says that the rank is
// gone: then it copies just what is there, since a stray process may hold the
// pipe open for ever. After a failed write it discards, or ranks would die of
// SIGPIPE and take the blame.
func (j *Job) copyOutput(to io.Writer, from *os.File, observer io.Writer) {
	defer from.Close()
	var failed error
	write := func(chunk []byte) {
		_, _ = observer.Write(chunk)
		if failed == nil {
			_, failed = to.Write(chunk)
			if failed != nil {
				j.failOutput(failed)
			}
		}
	}
	buf := make([]byte, 32<<10)
	n, err := from.Read(buf)
	for ; err == nil; n, err = from.Read(buf) {
		write(buf[:n])
	}
	if raw, rawErr := from.SyscallConn(); rawErr == nil && errors.Is(err, os.ErrDeadlineExceeded) {
		_ = raw.Control(func(fd uintptr) {
			for total := 0; total < maxPipe; total += n {
				n, _ = unix.Read(int(fd), buf)
				if n <= 0 {
					return
				}
				write(buf[:n])
			}
		})
	}
	if closer, ok := to.(io.Closer); ok {
		if err := closer.Close(); err != nil {
			j.failOutput(err)
		}
	}
}
