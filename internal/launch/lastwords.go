package launch

import (
	"bytes"
	"regexp"
	"strings"
	"sync"
)

const maxQuote = 400

// A stack is a heading, then for each frame a function and below it its place.
var (
	stackHeading  = regexp.MustCompile(`^goroutine \d+ .*\]:\s*$`)
	frameFunction = regexp.MustCompile(`^(created by \S+( in goroutine \d+)?|\S+\(.*\))$`)
	framePlace    = regexp.MustCompile(`^\t.+\.(go|s):\d+( \+0x[0-9a-f]+)?\s*$`)
)

var crashHeading = regexp.MustCompile(`^(panic|fatal error|SIG(QUIT|ABRT|SEGV|BUS|ILL)): `)

// lastWords watches standard error for the first line of a Go crash, or
// failing that, the last line that is no part of a goroutine's stack.
type lastWords struct {
	mu         sync.Mutex
	line, last []byte
	before     []byte // the line before last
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
	switch line := bytes.TrimSpace(w.line); {
	case len(line) == 0, stackHeading.Match(w.line):
	case framePlace.Match(w.line) && frameFunction.Match(w.last):
		w.last, w.before = w.before, w.last[:0]
	default:
		w.crashed = crashHeading.Match(line)
		w.last, w.before = append(w.before[:0], line...), w.last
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
