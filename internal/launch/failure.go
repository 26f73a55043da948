package launch

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Failure is the error of a job that a rank has brought down.
type Failure struct {
	Rank int
	// Code is what a shell would report: the exit status, or 128 plus the
	// signal. It is never 0.
	Code int

	what  string
	quote string
}

func (f *Failure) Error() string {
	if f.quote != "" {
		return fmt.Sprintf("rank %d %s: %s", f.Rank, f.what, f.quote)
	}
	return fmt.Sprintf("rank %d %s", f.Rank, f.what)
}

func failureOf(rank int, status syscall.WaitStatus) *Failure {
	if status.Signaled() {
		sig := status.Signal()
		return &Failure{Rank: rank, Code: 128 + int(sig), what: fmt.Sprintf("was killed by signal %d (%s)", sig, unix.SignalName(sig))}
	}
	return &Failure{Rank: rank, Code: max(1, status.ExitStatus()), what: fmt.Sprint("exited with status ", status.ExitStatus())}
}

// quoteIn repeats the rank's own explanation, which the output of other ranks
// may have pushed off the screen.
func (p *process) quoteIn(f *Failure) {
	if status, _ := p.exitStatus(); f.quote == "" && status.ExitStatus() > 0 {
		f.quote = p.lastWords.String()
	}
}

const maxQuote = 400

// lastWords watches standard error for the first line of a Go crash, or
// failing that, the last line.
type lastWords struct {
	mu         sync.Mutex
	line, last []byte
	crashed    bool
}

func (w *lastWords) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for part := range bytes.Lines(p) {
		if w.crashed {
			break
		}
		w.line = append(w.line, part[:min(len(part), maxQuote+1-len(w.line))]...)
		if part[len(part)-1] == '\n' {
			w.endLine()
		}
	}
	return len(p), nil
}

func (w *lastWords) endLine() {
	if line := bytes.TrimSpace(w.line); len(line) > 0 {
		w.crashed = bytes.HasPrefix(line, []byte("panic: ")) || bytes.HasPrefix(line, []byte("fatal error: "))
		w.last = append(w.last[:0], line...)
	}
	w.line = w.line[:0]
}

func (w *lastWords) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.endLine()
	if len(w.last) > maxQuote {
		return strings.ToValidUTF8(string(w.last[:maxQuote]), "") + "..."
	}
	return string(w.last)
}
