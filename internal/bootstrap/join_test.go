package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/testport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func noEnv(string) string { return "" }

func localOptions(t *testing.T, size int) Options {
	addr, err := LocalAddr()
	require.NoError(t, err)
	return Options{Size: size, Addr: addr, Secret: []byte("secret")}
}

// newJob has a narrow tree, so that a few ranks make it deep, and waits for a
// verdict however busy the host is.
func newJob(t *testing.T, o Options, rank int) *Job {
	o.Rank = rank
	j, err := detect(o, noEnv)
	require.NoError(t, err)
	j.fanout, j.grace = 2, time.Hour
	return j
}

func newJobs(t *testing.T, o Options) (jobs []*Job) {
	for rank := range o.Size {
		jobs = append(jobs, newJob(t, o, rank))
	}
	return jobs
}

type result struct {
	site      Site
	directory *Directory
	err       error
}

// start joins in the background. The rank's listen fails with failure, if any.
func start(ctx context.Context, j *Job, failure error) (wait func() result) {
	done := make(chan result, 1)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		var r result
		r.directory, r.err = j.Join(ctx, func(s Site) (Card, error) {
			r.site = s
			return Card{Address: []byte(strconv.Itoa(j.Rank)), Profile: []byte{byte(j.Rank % 2)}}, failure
		})
		done <- r
	}()
	return sync.OnceValue(func() result { return <-done })
}

// joinAll starts rank 0 last.
func joinAll(ctx context.Context, jobs []*Job, failures map[int]error) []result {
	waits := make([]func() result, len(jobs))
	for i := len(jobs) - 1; i >= 0; i-- {
		waits[i] = start(ctx, jobs[i], failures[jobs[i].Rank])
	}
	var results []result
	for _, wait := range waits {
		results = append(results, wait())
	}
	return results
}

func requireJoined(t *testing.T, results []result) {
	t.Helper()
	want := &Directory{Profiles: [][]byte{{0}, {1}}[:min(2, len(results))]}
	for rank := range results {
		want.Addresses = append(want.Addresses, []byte(strconv.Itoa(rank)))
		want.ProfileOf = append(want.ProfileOf, rank%2)
	}
	for _, r := range results {
		require.NoError(t, r.err)
		require.Equal(t, want, r.directory)
		require.NotZero(t, r.site.Job)
		require.Equal(t, results[0].site.Job, r.site.Job)
		require.Equal(t, results[0].site.Credentials.Secret, r.site.Credentials.Secret)
		require.True(t, r.site.Binding.Private(), r.site.Binding)
	}
}

func descriptors() int {
	entries, _ := os.ReadDir("/proc/self/fd")
	return len(entries)
}

func TestJoin(t *testing.T) {
	for _, host := range []string{"unix", "127.0.0.1", "::1"} {
		for _, size := range []int{1, 2, 12} {
			t.Run(fmt.Sprint(host, "/", size), func(t *testing.T) {
				o := localOptions(t, size)
				if host != "unix" {
					o.Addr, o.TLS = testport.ReserveOn(t, host), size == 2
				}
				results := joinAll(t.Context(), newJobs(t, o), nil)
				requireJoined(t, results)
				assert.Equal(t, host == "::1" && size > 1, results[0].site.Binding.IP.Is6())
			})
		}
	}
}

func TestLargeJob(t *testing.T) {
	size := 100
	if os.Getenv("GEX_TEST_FULL") != "" {
		size = 1200
	}
	jobs := newJobs(t, localOptions(t, size))
	for _, j := range jobs {
		j.fanout = 32
	}
	requireJoined(t, joinAll(t.Context(), jobs, nil))
}

func TestRanksJoinAgainAtTheirOwnPace(t *testing.T) {
	const rounds = 10
	jobs := newJobs(t, localOptions(t, 8))
	var results [rounds][8]result
	var ranks sync.WaitGroup
	for rank, j := range jobs {
		ranks.Go(func() {
			for i := range rounds {
				results[i][rank] = start(t.Context(), j, nil)()
			}
		})
	}
	ranks.Wait()
	for i := range rounds {
		requireJoined(t, results[i][:])
	}
	assert.NotEqual(t, results[0][0].site.Job, results[1][0].site.Job)
}

func TestOneRankFailsToListen(t *testing.T) {
	jobs := newJobs(t, localOptions(t, 8))
	requireJoined(t, joinAll(t.Context(), jobs, nil))
	before := descriptors()
	cause := errors.New("no descriptors left")
	for _, culprit := range []int{0, 1, 7} {
		for rank, r := range joinAll(t.Context(), jobs, map[int]error{culprit: cause}) {
			assert.EqualError(t, r.err, fmt.Sprintf("rank %d could not join: no descriptors left", culprit))
			assert.Equal(t, rank == culprit, errors.Is(r.err, cause))
		}
	}
	requireJoined(t, joinAll(t.Context(), jobs, nil))
	assert.Equal(t, before, descriptors())
}

// expiring is a context whose deadline passes when the test says so.
type expiring struct {
	context.Context
	expired chan struct{}
}

func newExpiring() expiring { return expiring{context.Background(), make(chan struct{})} }

func (e expiring) Done() <-chan struct{} { return e.expired }

func (e expiring) Err() error {
	select {
	case <-e.expired:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

// sit joins as rank by hand, up to the point where rank 0 has its entry.
func sit(t *testing.T, o Options, rank int) (net.Conn, message) {
	r := &round{Job: newJob(t, o, rank)}
	r.site.Credentials = r.credentials
	conn, err := r.reach(t.Context(), []string{o.Addr})
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, message{Entry: &entry{Rank: rank, Size: o.Size}}.write(conn))
	return conn, r.receive(t.Context(), conn, 0)
}

// startTwice starts two processes as one rank and returns the one that rank 0
// has entered, which the refusal of the other proves.
func startTwice(ctx context.Context, t *testing.T, o Options, rank int) func() result {
	done := make(chan result, 2)
	for range 2 {
		wait := start(ctx, newJob(t, o, rank), nil)
		go func() { done <- wait() }()
	}
	err := (<-done).err
	require.ErrorIs(t, err, errs.ErrConfig)
	require.ErrorContains(t, err, fmt.Sprint("duplicate rank ", rank))
	return func() result { return <-done }
}

func TestDeadlineNamesMissingRanks(t *testing.T) {
	for _, impatient := range []int{0, 1, 9} {
		o, deadline := localOptions(t, 10), newExpiring()
		var waits []func() result
		for _, rank := range []int{0, 1, 2, 4, 6, 7, 8, 9} {
			ctx := t.Context()
			if rank == impatient {
				ctx = deadline
			}
			if rank == 0 {
				waits = append(waits, start(ctx, newJob(t, o, 0), nil))
			} else {
				waits = append(waits, startTwice(ctx, t, o, rank))
			}
		}
		close(deadline.expired)
		for _, wait := range waits {
			err := wait().err
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorContains(t, err, "ranks 3, 5 never came; a duplicate of rank 1 was refused")
		}
	}
}

func TestRankZeroNeverComes(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	err := start(ctx, newJob(t, localOptions(t, 2), 1), nil)().err
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "rank 0 never came")
}

func TestRankZeroFallsSilent(t *testing.T) {
	o, deadline := localOptions(t, 2), newExpiring()
	l, err := listenAt(t.Context(), o.Addr)
	require.NoError(t, err)
	j := newJob(t, o, 1)
	j.grace = time.Millisecond
	silent := auth.Acceptor{Credentials: j.credentials, Hello: make([]byte, 16), Admit: func(s auth.Session) {
		conn := s.Conn
		defer conn.Close()
		_, err := readMessage(conn, maxUpward)
		assert.NoError(t, err)
		close(deadline.expired)
		_, _ = io.Copy(io.Discard, conn)
	}}
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() { silent.Serve(t.Context(), l) })
	err = start(deadline, j, nil)().err
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "rank 0 does not answer")
}

func TestRankDiesWhileJoining(t *testing.T) {
	o := localOptions(t, 4)
	waits := []func() result{start(t.Context(), newJob(t, o, 0), nil), startTwice(t.Context(), t, o, 1)}
	conn, _ := sit(t, o, 2)
	conn.Close()
	for _, wait := range waits {
		err := wait().err
		assert.ErrorIs(t, err, errs.ErrDeparted)
		assert.ErrorContains(t, err, "rank 2 left")
	}
}

func TestLateRanksAreSeatedBelowEarlyOnes(t *testing.T) {
	o := localOptions(t, 8)
	ctx, cancel := context.WithCancel(t.Context())
	waits := []func() result{start(ctx, newJob(t, o, 0), nil)}
	for rank := 1; rank <= 4; rank++ {
		waits = append(waits, startTwice(t.Context(), t, o, rank))
	}
	conn, reply := sit(t, o, 7)
	assert.Equal(t, 2, reply.Seat.Parent)
	cancel()
	conn.Close()
	for _, wait := range waits {
		assert.Error(t, wait().err)
	}
}

func TestMismatchFailsBothEnds(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"size is 2 on rank 0 but 3 on rank 1": func(o *Options) { o.Size = 3 },
		"TLS is":                              func(o *Options) { o.TLS = true },
	} {
		o := localOptions(t, 2)
		o.Addr = testport.Reserve(t)
		other := o
		change(&other)
		for _, r := range joinAll(t.Context(), []*Job{newJob(t, o, 0), newJob(t, other, 1)}, nil) {
			assert.ErrorIs(t, r.err, errs.ErrMismatch)
			assert.ErrorContains(t, r.err, want)
		}
	}
}

func TestStrangersCostNothing(t *testing.T) {
	o := localOptions(t, 2)
	root := newJob(t, o, 0)
	wait := start(t.Context(), root, nil)

	wrong := o
	wrong.Secret = []byte("another")
	assert.ErrorIs(t, start(t.Context(), newJob(t, wrong, 1), nil)().err, errs.ErrAuth)
	for _, greeting := range []string{"", "GET / HTTP/1.0\r\n\r\n"} {
		conn, err := net.Dial(network(o.Addr), o.Addr)
		require.NoError(t, err)
		defer conn.Close()
		fmt.Fprint(conn, greeting)
	}
	require.Eventually(t, func() bool { return root.Dropped() == 2 }, 10*time.Second, time.Millisecond)
	second := start(t.Context(), newJob(t, o, 1), nil)()
	requireJoined(t, []result{wait(), second})
}

func TestPortTaken(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	err = start(t.Context(), newJob(t, Options{Size: 2, Addr: l.Addr().String(), Secret: []byte("s")}, 0), nil)().err
	assert.ErrorIs(t, err, errs.ErrConfig)
	assert.ErrorContains(t, err, "choose another port")
}

type channelBootstrap struct {
	rank, size int
	data       chan []byte
}

func (c channelBootstrap) Rank() int { return c.rank }
func (c channelBootstrap) Size() int { return c.size }

func (c channelBootstrap) Broadcast(_ context.Context, data []byte) ([]byte, error) {
	if c.rank != 0 {
		return <-c.data, nil
	}
	for range c.size - 1 {
		c.data <- data
	}
	return data, nil
}

func TestCustomBootstrap(t *testing.T) {
	join := func(interfaces ...string) []result {
		data := make(chan []byte)
		var jobs []*Job
		for rank, name := range interfaces {
			jobs = append(jobs, newJob(t, Options{Custom: channelBootstrap{rank, len(interfaces), data}, Interface: name}, 0))
		}
		return joinAll(t.Context(), jobs, nil)
	}
	requireJoined(t, join("127.0.0.0/8", "127.0.0.1", ""))
	for culprit, results := range [][]result{join("nowhere0", ""), join("127.0.0.1", "nowhere0")} {
		for _, r := range results {
			assert.ErrorIs(t, r.err, errs.ErrConfig)
			assert.ErrorContains(t, r.err, fmt.Sprintf(`rank %d could not join: bad setting: the interface "nowhere0"`, culprit))
		}
	}
}

func TestInvitationKeepsToItsLimit(t *testing.T) {
	for start, inv := range map[string]invitation{
		`{"Addrs":["[fd00::1]:7000",`: {Addrs: slices.Repeat([]string{"[fd00::1]:7000"}, 99), Secret: "s"},
		`{"Error":"é\u003c`:           {Error: strings.Repeat("é<", 999)},
	} {
		data := inv.encode()
		assert.LessOrEqual(t, len(data), maxInvitation)
		assert.Contains(t, string(data), start)
	}
}
