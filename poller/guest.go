package poller

import (
	"os"
	"runtime"
	"runtime/metrics"
	"syscall"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"github.com/activemsg/activemsg/poller/internal/pace"
)

// guest is how a spinning reader sees Go's scheduler, which it shares with the program.
type guest struct {
	samples [3]metrics.Sample

	// The pipe of runNetpoll is made on first use.
	in, out  *os.File
	raw      syscall.RawConn
	fillPipe func(uintptr) bool // made once, so that a call does not allocate
	filled   bool
	waiting  atomic.Bool // the reader is in runNetpoll
}

// count counts goroutines and Ps. Should Go drop a metric, it says that all are busy.
func (g *guest) count() pace.Goroutines {
	s := &g.samples
	s[0].Name, s[1].Name, s[2].Name = "/sched/goroutines/runnable:goroutines", "/sched/goroutines/running:goroutines", "/sched/gomaxprocs:threads"
	metrics.Read(s[:])
	for i := range s {
		if s[i].Value.Kind() != metrics.KindUint64 {
			return pace.Goroutines{Running: 1, Procs: 1}
		}
	}
	return pace.Goroutines{Runnable: int(s[0].Value.Uint64()), Running: int(s[1].Value.Uint64()), Procs: int(s[2].Value.Uint64())}
}

// cpuTime returns what all the threads of the process have used.
func cpuTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t) // every supported system has that clock
	return time.Duration(t.Nano())
}

// runNetpoll parks on a pipe that already holds a byte. With every P busy, that is
// what makes the scheduler poll the program's sockets.
func (g *guest) runNetpoll() {
	if g.raw == nil && !g.openPipe() {
		runtime.Gosched()
		return
	}
	g.filled = false
	g.waiting.Store(true)
	if g.raw.Read(g.fillPipe) != nil {
		_ = g.in.SetReadDeadline(time.Time{}) // fails only after close
	}
	g.waiting.Store(false)
	if g.filled {
		_ = g.raw.Control(emptyPipe) // likewise
	}
}

func emptyPipe(fd uintptr) {
	var one [1]byte
	_, _ = unix.Read(int(fd), one[:]) // the pipe is ours alone, and not empty
}

// endNetpoll ends a runNetpoll early. The scheduler polls only once nothing is runnable, which
// goroutines that keep yielding prevent. Any goroutine may call it.
func (g *guest) endNetpoll() {
	if g.waiting.Load() {
		_ = g.in.SetReadDeadline(time.Unix(0, 1)) // fails only after close
	}
}

func (g *guest) openPipe() bool {
	in, out, err := os.Pipe()
	if err != nil {
		return false
	}
	g.in, g.out = in, out
	g.raw, _ = in.SyscallConn() // it fails only for a nil file
	one := []byte{0}
	g.fillPipe = func(uintptr) (woken bool) {
		woken, g.filled = g.filled, true
		if !woken {
			_, _ = out.Write(one) // the pipe is ours alone, and empty
		}
		return woken
	}
	return true
}

// close closes the pipe, if there is one: Close accepts a nil file.
func (g *guest) close() {
	g.in.Close()
	g.out.Close()
}
