package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/testport"
)

// An openJob is real processes, with a checker in front of them.
type openJob struct {
	*checker
	ctx     context.Context
	env     []string
	ports   []string // by rank, if they meet on TCP
	members map[int]*process
}

type process struct {
	*exec.Cmd
	output io.Reader
	url    string
}

const noRank = -1

func eachTransport(t *testing.T, test func(t *testing.T, j *openJob)) {
	for _, transport := range []string{"shm", "tcp"} {
		if transport == "shm" && runtime.GOOS != "linux" {
			continue
		}
		t.Run(transport, func(t *testing.T) { test(t, newOpenJob(t, transport)) })
	}
}

func newOpenJob(t *testing.T, transport string) *openJob {
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(scaled(1))*time.Minute)
	t.Cleanup(cancel)
	j := &openJob{checker: newChecker(t), ctx: ctx, members: map[int]*process{}}
	addr, err := bootstrap.LocalAddr()
	require.NoError(t, err)
	if transport == "tcp" {
		for range 6 {
			j.ports = append(j.ports, testport.Reserve(t))
		}
		addr = strings.Join(j.ports, ",")
	}
	j.env = append(os.Environ(), "GEX_OPEN=1", "GEX_ADDR="+addr, "GEX_TRANSPORT="+transport,
		fmt.Sprint("GEX_SECRET=the secret of job ", rand.Uint64()), "GORACE=atexit_sleep_ms=0")
	return j
}

// form starts the job, and gives every key a value.
func (j *openJob) form(size int) {
	j.env = append(j.env, fmt.Sprint("GEX_SIZE=", size))
	j.join([]int{0, 1, 2, 3, 4}[:size]...)
	j.fill()
}

func (j *openJob) spawn(rank int) *process {
	p := &process{Cmd: exec.CommandContext(j.ctx, os.Args[0], "as-kv", "until-stdin-ends")}
	p.Env, p.Stderr = slices.Clone(j.env), j.t.Output()
	if rank != noRank {
		p.Env = append(p.Env, fmt.Sprint("GEX_RANK=", rank))
	}
	if rank != noRank && j.ports != nil {
		p.Env = append(p.Env, "GEX_LISTEN="+j.ports[rank])
	}
	_, err := p.StdinPipe()
	require.NoError(j.t, err)
	p.output, err = p.StdoutPipe()
	require.NoError(j.t, err)
	require.NoError(j.t, p.Start())
	j.t.Cleanup(func() {
		_ = p.Process.Kill() // Most have ended already.
		_ = p.Wait()
	})
	return p
}

// join starts processes all at once, and returns their ranks.
func (j *openJob) join(ranks ...int) (got []int) {
	var started []*process
	for _, rank := range ranks {
		started = append(started, j.spawn(rank))
	}
	for _, p := range started {
		var rank int
		_, err := fmt.Fscanf(bufio.NewReader(p.output), "rank %d serves %s\n", &rank, &p.url)
		require.NoError(j.t, err)
		j.members[rank], got = p, append(got, rank)
		j.add(p.url)
	}
	return got
}

// signal takes members out of the load balancer first.
func (j *openJob) signal(signal syscall.Signal, ranks ...int) (signalled []*process) {
	for _, rank := range ranks {
		j.withdraw(j.members[rank].url)
		signalled = append(signalled, j.members[rank])
	}
	for _, p := range signalled {
		require.NoError(j.t, p.Process.Signal(signal))
	}
	return signalled
}

func (j *openJob) requireCleanExit(processes []*process) {
	j.t.Helper()
	for _, p := range processes {
		require.NoError(j.t, p.Wait(), p.url)
	}
}

func (j *openJob) stop(ranks ...int) {
	j.t.Helper()
	j.requireCleanExit(j.signal(syscall.SIGTERM, ranks...))
}

func (j *openJob) kill(rank int) {
	require.ErrorContains(j.t, j.signal(syscall.SIGKILL, rank)[0].Wait(), "killed")
}

func TestARollingRestartFailsNoRequestAndLosesNoKey(t *testing.T) {
	eachTransport(t, func(_ *testing.T, j *openJob) {
		j.form(3)
		stop := j.load()
		for i := range scaled(6) {
			j.stop(i % 3)
			j.join(i % 3)
		}
		stop()
		j.sweep()
		j.stop(0, 1, 2)
	})
}

func TestSeveralJoinAndLeaveAtOnce(t *testing.T) {
	eachTransport(t, func(_ *testing.T, j *openJob) {
		j.form(3)
		stop := j.load()
		in, out := []int{0, 1, 2}, []int{3, 4}
		for range scaled(4) {
			rand.Shuffle(len(in), func(a, b int) { in[a], in[b] = in[b], in[a] })
			leavers := j.signal(syscall.SIGTERM, in[1:]...)
			j.join(out...)
			j.requireCleanExit(leavers)
			in, out = append(out, in[0]), in[1:]
		}
		stop()
		j.sweep()
		j.stop(in...)
	})
}

func TestAMemberWithNoRankTakesItsShare(t *testing.T) {
	eachTransport(t, func(t *testing.T, j *openJob) {
		j.form(2)
		stop := j.load()
		require.Equal(t, []int{2}, j.join(noRank))
		stop()
		j.sweep()

		// What a kill takes shows what it had.
		j.fill()
		j.risking(2, [][]int{{0, 1, 2}}, func() { j.kill(2) })
		assert.NotEmpty(t, j.missing())
		assert.Equal(t, j.keysOf(2, 0, 1, 2), j.missing())
		j.stop(0, 1)
	})
}

func TestAKillLosesOnlyThatMembersKeys(t *testing.T) {
	eachTransport(t, func(_ *testing.T, j *openJob) {
		j.form(3)
		stop := j.load()
		for i := range scaled(2) {
			victim := i % 3
			j.risking(victim, [][]int{{0, 1, 2}}, func() {
				j.kill(victim)
				j.join(victim)
			})
			j.fill()
		}
		stop()
		j.stop(0, 1, 2)
	})
}

// The kill comes at a random moment here. TestADeathInMidHandover picks its moments.
func TestAKillWhileAnotherLeaves(t *testing.T) {
	eachTransport(t, func(_ *testing.T, j *openJob) {
		j.form(3)
		stop := j.load()
		for i := range scaled(2) {
			victim, leaver, stayer := i%3, (i+1)%3, (i+2)%3
			j.risking(victim, [][]int{{victim, stayer}}, func() {
				j.withdraw(j.members[victim].url)
				leavers := j.signal(syscall.SIGTERM, leaver)
				time.Sleep(rand.N(15 * time.Millisecond))
				require.NoError(j.t, j.members[victim].Process.Kill())
				require.Error(j.t, j.members[victim].Wait())
				j.requireCleanExit(leavers)
			})
			j.join(victim, leaver)
			j.fill()
		}
		stop()
		j.stop(0, 1, 2)
	})
}

func TestAnExpelledMemberExitsWithAnError(t *testing.T) {
	j := newOpenJob(t, "tcp")
	j.env = append(j.env, "GEX_HEARTBEAT=1s")
	j.form(3)
	stop := j.load()
	var paused *process
	j.risking(1, [][]int{{0, 1, 2}}, func() {
		paused = j.signal(syscall.SIGSTOP, 1)[0]
		_, err := syscall.Wait4(paused.Process.Pid, nil, syscall.WUNTRACED, nil)
		require.NoError(t, err)
	})
	require.NoError(t, paused.Process.Signal(syscall.SIGCONT))
	require.EqualError(t, paused.Wait(), "exit status 1")
	j.join(1)
	j.sweep()
	stop()
	j.stop(0, 1, 2)
}

func TestAllGetSIGTERMAmidRequests(t *testing.T) {
	eachTransport(t, func(t *testing.T, j *openJob) {
		j.form(3)
		var started, clients sync.WaitGroup
		for _, p := range j.members {
			started.Add(1)
			clients.Go(func() {
				for i := 0; ; i++ {
					r := j.records[i%len(j.records)]
					status, got := request("GET", p.url+r.key, nil)
					if i == 0 {
						started.Done()
					}
					if status == 0 { // The port has closed.
						return
					}
					assert.True(t, bytes.Equal(r.value, got), "%s%s: %d %.200s", p.url, r.key, status, got)
				}
			})
		}
		started.Wait()
		j.stop(0, 1, 2)
		clients.Wait()
	})
}
