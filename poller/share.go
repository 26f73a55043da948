package poller

import (
	"os"
	"runtime"
	"runtime/metrics"
	"time"
)

// share lets the program's goroutines run. It asks the scheduler first, because
// a needless Gosched wakes a thread, which takes a core from a peer.
func (p *Poller) share(now time.Duration) {
	p.shared = now
	runnable, running, procs := p.census()
	switch {
	case running >= procs && now-p.breathed >= breatheEvery && runnable == 0:
		p.breathed = now
		p.breathe()
	case runnable > 0:
		runtime.Gosched()
	default:
		return
	}
	// Against goroutines that compute, take a fair turn instead of losing it at once.
	if took := p.cfg.Clock.Now() - now; took > hogTime {
		p.shared = now + took + min(took, 5*hogTime)
	}
}

func (m *manners) init() {
	m.scheduler[0].Name = "/sched/goroutines/runnable:goroutines"
	m.scheduler[1].Name = "/sched/goroutines/running:goroutines"
	m.scheduler[2].Name = "/sched/gomaxprocs:threads"
}

// census counts goroutines and Ps. Should Go drop a metric, it says that all are busy.
func (m *manners) census() (runnable, running, procs uint64) {
	metrics.Read(m.scheduler[:])
	var n [len(m.scheduler)]uint64
	for i, s := range m.scheduler {
		if s.Value.Kind() != metrics.KindUint64 {
			return 0, 1, 1
		}
		n[i] = s.Value.Uint64()
	}
	return n[0], n[1], n[2]
}

// breathe parks on a pipe that is already signalled. With every P busy, that is
// what makes the scheduler poll the program's sockets.
func (m *manners) breathe() {
	if m.inhale == nil && !m.openPipe() {
		runtime.Gosched()
		return
	}
	m.exhaled = false
	if m.inhale(m.breath) == nil {
		var one [1]byte
		_, _ = m.breathIn.Read(one[:]) // ours alone, and not empty
	}
}

func (m *manners) openPipe() bool {
	in, out, err := os.Pipe()
	if err != nil {
		return false
	}
	raw, _ := in.SyscallConn() // fails only for a nil file
	m.breathIn, m.breathOut, m.inhale = in, out, raw.Read
	one := []byte{0}
	m.breath = func(uintptr) bool {
		again := m.exhaled
		if m.exhaled = true; !again {
			_, _ = out.Write(one) // ours alone, and empty
		}
		return again
	}
	return true
}

func (m *manners) close() {
	if m.inhale != nil {
		m.breathIn.Close()
		m.breathOut.Close()
	}
}
