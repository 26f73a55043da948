package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/internal/launch"
	"github.com/activemsg/activemsg/internal/probe"
)

// The test binary also plays the ranks.
func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "as-rank" {
		panic(play(context.Background(), os.Args[2]))
	}
	os.Exit(m.Run())
}

// play hangs a job of three ranks; rank 1 is always to blame.
func play(ctx context.Context, scene string) error {
	rt, err := gex.New(gex.Config{Watchdog: 250 * time.Millisecond, Limits: gex.Limits{Window: 64 << 10}})
	if err != nil {
		return err
	}
	var held sync.Mutex
	held.Lock()
	h := gex.Handle(rt, "locker\x1b[2J", func(context.Context, gex.Message[int64]) error { held.Lock(); return nil })
	if scene == "join" && rt.Rank() == 1 {
		time.Sleep(time.Hour)
	}
	if err := rt.Join(ctx); err != nil {
		return err
	}
	if err := rt.Barrier(ctx); err != nil {
		return err
	}
	switch {
	case scene == "barrier" && rt.Rank() == 1:
		time.Sleep(time.Hour)
	case scene == "stop" && rt.Rank() == 1:
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		time.Sleep(time.Hour)
	case scene == "lock":
		return errors.Join(h.Send(ctx, 1, 0, nil), rt.Close(ctx))
	case scene == "credit" && rt.Rank() == 0:
		for err == nil {
			err = h.Send(ctx, 1, 0, make([]byte, 1024))
		}
		return err
	}
	return rt.Barrier(ctx)
}

type buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}

func hang(t *testing.T, scene string) (job *launch.Job, log *buffer) {
	self, err := os.Executable()
	require.NoError(t, err)
	log = new(buffer)
	job, err = launch.Start(launch.Options{
		Ranks: 3, Command: []string{self, "as-rank", scene},
		Output: func(int) (io.Writer, io.Writer) { return log, log },
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		job.SignalAll(syscall.SIGKILL)
		_ = job.Wait(context.Background())
		assert.Equal(t, 1, run(context.Background(), []string{probe.JobName(job.Addr())}, io.Discard, io.Discard), "a socket is left")
	})
	return job, log
}

func gexstat(args ...string) string {
	var out bytes.Buffer
	run(context.Background(), args, &out, &out)
	return out.String()
}

func eventually(t *testing.T, pattern string, text func() string) string {
	want := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		got := text()
		if want.MatchString(got) {
			return got
		}
		require.True(t, time.Now().Before(deadline), "no %s in:\n%s", pattern, got)
	}
}

func TestHangsAreExplained(t *testing.T) {
	const locker = `rank 1 is in handler "locker\\x1b\[2J"`
	var scenes sync.WaitGroup
	for scene, want := range map[string]struct{ verdict, alarm string }{
		"barrier": {`ranks 0, 2 wait in barrier 2 for rank 1 .*; rank 1 is idle or blocked outside gex`, `in barrier 2 for rank 1 .*rank 1 is idle or blocked`},
		"lock":    {`ranks 0, 2 wait in Close for rank 1 .*; ` + locker, `in Close for rank 1.*; ` + locker},
		"credit":  {`rank 0 waits for credit from rank 1 .*; ` + locker, `rank 0 waits for credit from rank 1.*; ` + locker},
		"stop":    {`ranks 0, 2 wait in barrier 2 for rank 1 .*; rank 1 does not answer: process \d+ is stopped`, `in barrier 2 for rank 1 .*; rank 1 does not answer`},
		"join":    {`ranks 0, 2 wait in Join for rank 1 .*; rank 1 is not found`, `rank 2 has waited in Join`},
	} {
		scenes.Go(func() {
			t.Run(scene, func(t *testing.T) {
				job, log := hang(t, scene)
				eventually(t, "gex: stalled: .*"+want.alarm, log.String)
				out := eventually(t, "Verdict: .*"+want.verdict, func() string { return gexstat(strconv.Itoa(job.PID(0))) })
				assert.NotContains(t, out+log.String(), "\x1b")
			})
		})
	}
	scenes.Wait()
}

func TestFormats(t *testing.T) {
	job, _ := hang(t, "lock")
	name := probe.JobName(job.Addr())
	var jobs []struct {
		Verdict string
		Ranks   []struct {
			Answered bool
			Stats    gex.Stats
		}
	}
	out := eventually(t, `ranks 0, 2 wait in Close for rank 1`, func() string { return gexstat(name, "-json") })
	require.NoError(t, json.Unmarshal([]byte(out), &jobs))
	require.Len(t, jobs, 1)
	require.Len(t, jobs[0].Ranks, 3)
	assert.True(t, jobs[0].Ranks[1].Answered)
	assert.Equal(t, "locker\x1b[2J", jobs[0].Ranks[1].Stats.Handlers[0].Name)
	assert.EqualValues(t, 1, jobs[0].Ranks[0].Stats.Peers[1].Sent.Messages)

	assert.Regexp(t, `(?s)Stacks of rank 1, .*\[sync.Mutex.Lock.*main_linux_test.go.*Stacks of rank 2, `, gexstat("-stacks", name))

	ctx, stop := context.WithCancel(t.Context())
	views, status := new(buffer), make(chan int, 1)
	go func() { status <- run(ctx, []string{"-watch", "10ms", name}, views, views) }()
	eventually(t, `(?s)Verdict.*Verdict`, views.String)
	stop()
	assert.Zero(t, <-status)
}

func TestUsage(t *testing.T) {
	for args, want := range map[string]string{"-watch 1": "such as 1s", "-timeout 0s": "such as 1s", "-x": "-x", "nosuchjob": "found no job [nosuchjob]", "-h": usage} {
		assert.Contains(t, gexstat(strings.Fields(args)...), want)
	}
	assert.Equal(t, 2, run(t.Context(), []string{"-x"}, io.Discard, io.Discard))
}
