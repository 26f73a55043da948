package watchdog_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

const quick = 40 * time.Millisecond

type message = gex.Message[int64]

// book is a job's log.
type book struct {
	mu    sync.Mutex
	lines []string
}

func (b *book) Enabled(context.Context, slog.Level) bool { return true }
func (b *book) WithAttrs([]slog.Attr) slog.Handler       { return b }
func (b *book) WithGroup(string) slog.Handler            { return b }

func (b *book) Handle(_ context.Context, r slog.Record) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lines = append(b.lines, r.Message)
	return nil
}

func (b *book) config(patience time.Duration) gextest.Option {
	return gextest.Config(gex.Config{Logger: slog.New(b), Watchdog: patience, Limits: gex.Limits{Window: 64 << 10}})
}

func (b *book) with(text string) (lines []string) {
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
func (b *book) await(t *testing.T, text string) string {
	for deadline := time.Now().Add(20 * time.Second); len(b.with(text)) == 0; time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "the log lacks %q: %q", text, b.with(""))
	}
	return b.with(text)[0]
}

func TestSkippedBarrierIsLoggedOnceForTheTeam(t *testing.T) {
	for _, late := range []int{0, 2} {
		var log book
		all := make([]*gex.Runtime, 4)
		gextest.Run(t, 4, func(ctx context.Context, rt *gex.Runtime) error {
			all[rt.Rank()] = rt
			require.NoError(t, rt.Join(ctx))
			require.NoError(t, rt.Barrier(ctx))
			for lower := range rt.Rank() { // in order, so that the rank that speaks is there first
				for lower != late && all[lower].Stats().Teams[0].Collectives < 2 {
					time.Sleep(time.Millisecond)
				}
			}
			if rt.Rank() == late {
				line := log.await(t, "in barrier 2 for rank")
				assert.Regexp(t, `^gex: stalled: ranks? [-, 0-9]+ waits? in barrier 2 for ranks? [-, 0-9]+.* outside gex`, line)
				assert.Contains(t, line[strings.Index(line, " for "):strings.Index(line, ";")], string(rune('0'+late)))
				time.Sleep(4 * quick)
			}
			return rt.Barrier(ctx)
		}, log.config(quick))
		assert.Len(t, log.with("in barrier 2"), 1)
	}
}

func TestHandlerStuckOnALock(t *testing.T) {
	gextest.EachTransport(t, func(t *testing.T, transport gextest.Option) {
		var log book
		var lock sync.Mutex
		lock.Lock()
		gextest.Run(t, 2, func(ctx context.Context, rt *gex.Runtime) error {
			h := gex.HandleCall(rt, "a\x1b[2J\nb", func(context.Context, message) (int64, []byte, error) {
				lock.Lock()
				defer lock.Unlock()
				return 0, nil, nil
			})
			require.NoError(t, rt.Join(ctx))
			require.NoError(t, rt.Quiesce(ctx))
			if rt.Rank() == 0 {
				_, _, err := h.Call(ctx, 1, 0, nil)
				assert.NotZero(t, rt.Stats().Stalls)
				return err
			}
			defer lock.Unlock()
			log.await(t, `rank 1 has been in handler "a\x1b[2J\nb" for`)
			log.await(t, `; rank 1 is in handler "a\x1b[2J\nb"`)
			assert.Contains(t, log.with("rank 0 waits")[0], `rank 0 waits for the reply of "a\x1b[2J\nb" from rank 1`)
			time.Sleep(2 * quick)
			return nil
		}, log.config(quick), transport)
		assert.Len(t, log.with("has been in"), 1)
		assert.Len(t, log.with("rank 0 waits for the reply"), 1)
	})
}

// withheld runs send on rank 0 while rank 1 holds its endpoint, until hold returns.
func withheld(t *testing.T, config gextest.Option, hold func(), send func(context.Context, *gex.Runtime, func(context.Context) error)) {
	holding := make(chan struct{})
	gextest.Run(t, 2, func(ctx context.Context, rt *gex.Runtime) error {
		lane := rt.Endpoint("lane")
		h := gex.Handle(rt, "sink", func(context.Context, message) error { return nil }, gex.On(lane))
		require.NoError(t, rt.Join(ctx))
		if rt.Rank() == 1 {
			return lane.Do(ctx, func() {
				close(holding)
				hold()
			})
		}
		<-holding
		send(ctx, rt, func(ctx context.Context) (err error) {
			for i := 0; i < 100 && err == nil; i++ {
				err = h.Send(ctx, 1, 0, make([]byte, 4096))
			}
			return err
		})
		return nil
	}, config)
}

func TestReceiverThatGivesNoCredit(t *testing.T) {
	var log book
	withheld(t, log.config(quick), func() {
		assert.Regexp(t, `; rank 1 is in Endpoint.Do on endpoint "lane"`, log.await(t, "rank 0 waits for credit from rank 1"))
	}, func(ctx context.Context, rt *gex.Runtime, fill func(context.Context) error) {
		require.NoError(t, fill(ctx))
		assert.NotZero(t, rt.Stats().Peers[1].CreditStalls)
	})
}

func TestDeadlinesGiveTheAccount(t *testing.T) {
	var log book
	done := make(chan struct{})
	withheld(t, log.config(-1), func() { <-done }, func(ctx context.Context, _ *gex.Runtime, fill func(context.Context) error) {
		defer close(done)
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		var senders sync.WaitGroup
		for range 200 {
			senders.Go(func() {
				err := fill(ctx)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.ErrorIs(t, err, gex.ErrNotSent)
				assert.ErrorContains(t, err, `waiting for credit from rank 1: context deadline exceeded; rank 1 is in Endpoint.Do on endpoint "lane"`)
			})
		}
		senders.Wait()
	})
	assert.Empty(t, log.with("stalled"), "the watchdog is off")
}

func TestQuiesceDeadlineSaysWhatTheLateRankDoes(t *testing.T) {
	done := make(chan struct{})
	gextest.Run(t, 2, func(ctx context.Context, rt *gex.Runtime) error {
		h := gex.Handle(rt, "stuck", func(context.Context, message) error { <-done; return nil })
		require.NoError(t, rt.Join(ctx))
		if rt.Rank() == 1 {
			return h.Send(ctx, 1, 0, nil)
		}
		defer close(done)
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		assert.ErrorContains(t, rt.Quiesce(ctx), `rank 1 is in handler "stuck"`)
		return nil
	})
}

func TestDeadlockIsFollowedRound(t *testing.T) {
	var log book
	gextest.Run(t, 2, func(ctx context.Context, rt *gex.Runtime) error {
		passed := make(chan struct{})
		h := gex.HandleCall(rt, "after", func(context.Context, message) (int64, []byte, error) {
			<-passed
			return 0, nil, nil
		}, gex.Concurrent())
		require.NoError(t, rt.Join(ctx))
		require.NoError(t, rt.Quiesce(ctx))
		defer close(passed)
		if rt.Rank() == 0 {
			calling, cancel := context.WithCancel(ctx)
			rt.Go(func(context.Context) error {
				defer cancel()
				assert.Contains(t, log.await(t, "stalled: rank 0 waits for the reply"), `rank 1 runs handler "after"; rank 1 waits in barrier 1 for rank 0`)
				return nil
			})
			_, _, err := h.Call(calling, 1, 0, nil)
			assert.ErrorIs(t, err, context.Canceled)
		}
		return rt.Barrier(ctx)
	}, log.config(quick))
}

func TestSkippedShrink(t *testing.T) {
	var log book
	gextest.Run(t, 2, func(ctx context.Context, rt *gex.Runtime) error {
		require.NoError(t, rt.Join(ctx))
		require.NoError(t, rt.Quiesce(ctx))
		if rt.Rank() == 1 {
			assert.Regexp(t, `; rank 1 is .* outside gex`, log.await(t, "rank 0 waits in Shrink for rank 1"))
		}
		_, err := rt.World().Shrink(ctx)
		return err
	}, log.config(quick))
}

func TestStuckCallback(t *testing.T) {
	var log book
	gextest.Run(t, 1, func(ctx context.Context, rt *gex.Runtime) error {
		h := gex.Handle(rt, "h", func(context.Context, message) error { return nil })
		require.NoError(t, rt.Join(ctx))
		return h.SendAsync(ctx, 0, 0, nil, gex.OnRemote(func(error) { log.await(t, "rank 0 has been in a completion callback for") }))
	}, log.config(quick))
}

// Rank 1 works through a backlog that takes several times the patience, while
// rank 0 waits for credit and rank 2 waits for rank 0.
func TestLongHealthyWorkRaisesNoAlarm(t *testing.T) {
	var log book
	gextest.Run(t, 3, func(ctx context.Context, rt *gex.Runtime) error {
		h := gex.Handle(rt, "slow", func(context.Context, message) error { time.Sleep(2 * time.Millisecond); return nil })
		require.NoError(t, rt.Join(ctx))
		for i := 0; rt.Rank() == 0 && i < 600; i++ {
			require.NoError(t, h.Send(ctx, 1, 0, nil))
		}
		require.NoError(t, rt.Quiesce(ctx))
		if s := rt.Stats(); rt.Rank() == 1 {
			assert.Greater(t, s.Handlers[0].Time, 200*time.Millisecond)
			assert.Less(t, s.Handlers[0].Time, s.Uptime)
		}
		return nil
	}, log.config(400*time.Millisecond))
	assert.Empty(t, log.with("stalled"))
}

func TestSetting(t *testing.T) {
	for value, valid := range map[string]bool{"off": true, "0": true, "1m": true, "5": false, "1ms": false, "on": false} {
		t.Setenv("GEX_WATCHDOG", value)
		_, err := gex.New(gex.Config{})
		if assert.Equal(t, valid, err == nil, value); !valid {
			assert.ErrorIs(t, err, gex.ErrConfig)
			assert.ErrorContains(t, err, "GEX_WATCHDOG")
		}
	}
}
