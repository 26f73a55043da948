package launch

import (
	"bytes"
	"strings"
	"sync"
)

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
