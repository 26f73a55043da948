package openjob

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/testport"
)

// programs are what this binary runs in place of its tests, as a process of one of them.
var programs = map[string]func(context.Context) error{}

// scale returns how much a test does, which is more with GEX_TEST_FULL=1.
func scale(usual, full int) int {
	if os.Getenv("GEX_TEST_FULL") == "1" {
		return full
	}
	return usual
}

var quiet = slog.New(slog.DiscardHandler)

func TestMain(m *testing.M) {
	if run := programs[os.Getenv("PROGRAM")]; run != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 30*time.Minute)
		err := run(ctx)
		cancel()
		if err != nil {
			log.Fatal(err)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

func program(name string, env ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(append(os.Environ(), "PROGRAM="+name, "GORACE=atexit_sleep_ms=0"), env...), os.Stderr
	return cmd
}

// A job is runtimes in this process, which start and end as processes would.
type job struct {
	*testing.T
	ctx    context.Context
	config gex.Config
	ports  []string // by rank, if they meet on TCP
	// setUp, if set, registers more handlers on each runtime.
	setUp func(*member)
}

// A member answers "who" with the sender and itself.
type member struct {
	*gex.Runtime
	who *gex.Method[struct{}, [2]gex.Member]
}

func eachTransport(t *testing.T, test func(j *job)) {
	for _, transport := range []string{"shm", "unix", "tcp", "tls"} {
		if transport == "shm" && runtime.GOOS != "linux" {
			continue
		}
		t.Run(transport, func(t *testing.T) { test(newJob(t, transport)) })
	}
}

func newJob(t *testing.T, transport string) *job {
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(scale(1, 5))*time.Minute)
	t.Cleanup(cancel)
	j := &job{T: t, ctx: ctx, config: gex.Config{
		Open: true, Transport: transport, Secret: []byte("the secret of a test's job"), Logger: quiet,
	}}
	if transport == "tls" {
		j.config.Transport, j.config.TLS = "tcp", true
	}
	if transport == "shm" {
		var err error
		j.config.Addr, err = bootstrap.LocalAddr()
		require.NoError(t, err)
		return j
	}
	for range 6 {
		j.ports = append(j.ports, testport.Reserve(t))
	}
	j.config.Addr = strings.Join(j.ports, ",")
	return j
}

// configOf returns a rank's command line. With -1 it has no rank.
func (j *job) configOf(rank int) gex.Config {
	c := j.config
	if c.Rank = rank; rank < 0 {
		c.Rank, c.Size = 0, 0
	}
	if rank > 0 && rank < len(j.ports) {
		c.Listen = j.ports[rank]
	}
	return c
}

func (j *job) tryJoin(c gex.Config) (*member, error) {
	rt, err := gex.New(c)
	if err != nil {
		return nil, err
	}
	j.Cleanup(func() { rt.Abort(errors.New("the test is over")) })
	m := &member{Runtime: rt}
	m.who = gex.HandleCall(rt, "who", func(_ context.Context, msg gex.Message[struct{}]) ([2]gex.Member, []byte, error) {
		return [2]gex.Member{{Rank: msg.From, Incarnation: msg.Incarnation}, m.self()}, nil, nil
	})
	if j.setUp != nil {
		j.setUp(m)
	}
	return m, rt.Join(j.ctx)
}

func (j *job) join(rank int) *member {
	j.Helper()
	m, err := j.tryJoin(j.configOf(rank))
	require.NoError(j, err)
	return m
}

// form starts the job.
func (j *job) form(size int) []*member {
	j.config.Size = size
	members := make([]*member, size)
	j.together(size, func(rank int) (err error) {
		members[rank], err = j.tryJoin(j.configOf(rank))
		return err
	})
	return members
}

func (j *job) together(n int, f func(i int) error) {
	j.Helper()
	failures := make([]error, n)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() {
			if err := f(i); err != nil {
				failures[i] = fmt.Errorf("member %d: %w", i, err)
			}
		})
	}
	all.Wait()
	require.NoError(j, errors.Join(failures...))
}

func (j *job) regroup(members ...*member) []*gex.Team {
	j.Helper()
	teams := make([]*gex.Team, len(members))
	j.together(len(members), func(i int) (err error) {
		teams[i], err = members[i].Regroup(j.ctx)
		return err
	})
	return teams
}

// awaitView returns the first view from now on that is as wanted.
func (j *job) awaitView(m *member, wanted func(gex.JobView) bool) gex.JobView {
	j.Helper()
	for view, err := range m.Views(j.ctx) {
		require.NoError(j, err, "its last view is %v", m.View())
		if wanted(view) {
			return view
		}
	}
	panic("Views has ended without an error")
}

// requireInTouch has every member call every other, and checks who they take each other for.
func (j *job) requireInTouch(members ...*member) {
	j.Helper()
	for _, from := range members {
		for _, to := range members {
			got, _, err := from.who.Call(j.ctx, to.Rank(), struct{}{}, nil)
			require.NoError(j, err)
			require.Equal(j, [2]gex.Member{from.self(), to.self()}, got)
		}
	}
}

func (m *member) self() gex.Member { return gex.Member{Rank: m.Rank(), Incarnation: m.Incarnation()} }

func (m *member) crash() { m.Abort(errors.New("it has crashed")) }

func sized(n int) func(gex.JobView) bool {
	return func(v gex.JobView) bool { return len(v.Members) == n }
}
