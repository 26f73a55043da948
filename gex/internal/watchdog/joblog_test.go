package watchdog_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

// jobLog is a job's log.
type jobLog struct {
	mu    sync.Mutex
	lines []string
}

func (b *jobLog) Enabled(context.Context, slog.Level) bool { return true }
func (b *jobLog) WithAttrs([]slog.Attr) slog.Handler       { return b }
func (b *jobLog) WithGroup(string) slog.Handler            { return b }

func (b *jobLog) Handle(_ context.Context, r slog.Record) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lines = append(b.lines, r.Message)
	return nil
}

func (b *jobLog) config(patience time.Duration) gextest.Option {
	return gextest.Config(gex.Config{Logger: slog.New(b), Watchdog: patience, Limits: gex.Limits{Window: 64 << 10}})
}

func (b *jobLog) with(text string) (lines []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, line := range b.lines {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

// await returns the first line that has text.
func (b *jobLog) await(t *testing.T, text string) string {
	for deadline := time.Now().Add(20 * time.Second); len(b.with(text)) == 0; time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "the log lacks %q: %q", text, b.with(""))
	}
	return b.with(text)[0]
}
