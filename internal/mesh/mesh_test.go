package mesh

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/resume"
	"github.com/activemsg/activemsg/internal/transport"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(-1) // A finalizer would hide a leaked descriptor.
	debug.SetMemoryLimit(512 << 20)
	goleak.VerifyTestMain(m)
}

type event struct {
	Connection
	peer int
	err  error
}

type rank struct {
	*Mesh
	events chan event
}

// streams stands for TCP links that have each sent 100 bytes.
type streams struct {
	offers chan resume.Position // the other end's
}

func (*streams) Position(int, int) resume.Position { return resume.Position{} }

func (*streams) CheckOffset(_, lane int, offset uint64) error {
	if lane > 2 || offset > 100 {
		return errors.New("never sent")
	}
	return nil
}

func (s *streams) Offer(_, _ int, c resume.Connection) {
	c.Link.Close()
	s.offers <- c.Theirs
}

// held counts this process's descriptors and shared mappings.
func held() [2]int {
	fds, _ := os.ReadDir("/proc/self/fd")
	maps, _ := os.ReadFile("/proc/self/maps")
	return [2]int{len(fds), bytes.Count(maps, []byte("/memfd:"))}
}

// checkLeaks fails the test if it ends with more descriptors or mappings open
// than it has now.
func checkLeaks(t *testing.T) {
	if !linux {
		t.Skip("needs shared memory")
	}
	// The first listener opens the netpoller, which stays open.
	if l, err := net.Listen("tcp", "127.0.0.1:0"); err == nil {
		l.Close()
	}
	before := held()
	t.Cleanup(func() { assert.Equal(t, before, held()) })
}

var testSettings = Settings{
	Transport: Auto, Checksum: "auto", Lanes: 1, RingSize: 16 << 10,
	Window: 1 << 20, BufferSize: 1 << 10, MaxPayload: 1 << 30, Heartbeat: time.Second,
}

// listenOne returns a rank that has not started. When the test ends, it must
// have no unread event.
func listenOne(t *testing.T, number int, dir *directory.Directory, tune func(*Config)) rank {
	events := make(chan event, 16)
	config := Config{
		Rank: number, Directory: dir, Settings: testSettings,
		Credentials: auth.Credentials{Secret: []byte("secret")},
		OnLink:      func(peer int, c Connection) { events <- event{Connection: c, peer: peer} },
		Streams:     &streams{make(chan resume.Position, 64)},
		OnFail: func(peer int, err error) {
			dir.Get(peer).MarkDown(err)
			events <- event{peer: peer, err: err}
		},
	}
	if tune != nil {
		tune(&config)
	}
	m, err := Listen(config)
	require.NoError(t, err)
	t.Cleanup(func() {
		m.Close()
		assert.Empty(t, events)
	})
	return rank{m, events}
}

// listenAll returns ranks that have not started. Each has a directory of its
// own, with every address in it.
func listenAll(t *testing.T, size int, tune func(*Config)) []rank {
	checkLeaks(t)
	var ranks []rank
	for i := range size {
		ranks = append(ranks, listenOne(t, i, directory.New(size), tune))
	}
	for _, r := range ranks {
		r.learn(ranks...)
	}
	return ranks
}

func startAll(t *testing.T, size int, tune func(*Config)) []rank {
	ranks := listenAll(t, size, tune)
	for _, r := range ranks {
		require.NoError(t, r.Start())
	}
	return ranks
}

func (r rank) entry(number int) *directory.Entry { return r.config.Directory.Get(number) }

// learn puts the addresses of others in r's directory.
func (r rank) learn(others ...rank) {
	for _, other := range others {
		r.entry(other.config.Rank).SetAddress(other.Address())
	}
}

func (r rank) next(t *testing.T) event {
	t.Helper()
	select {
	case e := <-r.events:
		e.Close()
		return e
	case <-time.After(30 * time.Second):
		require.FailNow(t, "no callback")
		return event{}
	}
}

func expectLinks(t *testing.T, ranks []rank, transport string, replaces bool) (why []string) {
	t.Helper()
	for _, r := range ranks {
		seen := map[int]bool{}
		for range len(ranks) - 1 {
			e := r.next(t)
			require.NoError(t, e.err)
			require.Equal(t, transport, e.Transport)
			require.Equal(t, replaces, e.Replaces)
			require.True(t, e.Link != nil || e.Streams == r.config.Settings.Lanes)
			require.False(t, seen[e.peer])
			seen[e.peer], why = true, append(why, e.Why)
		}
	}
	return why
}

func TestAllDialAtOnce(t *testing.T) {
	for want, tune := range map[string]func(*Config){
		Shm:  nil,
		Unix: func(c *Config) { c.Settings.Transport, c.Credentials.TLS = Unix, true },
		TCP:  func(c *Config) { c.Settings.Transport, c.Settings.Lanes = TCP, 3 },
		TLS:  func(c *Config) { c.Settings.Transport, c.Settings.Lanes, c.Credentials.TLS = TCP, 2, true },
	} {
		t.Run(want, func(t *testing.T) {
			ranks := startAll(t, 6, tune)
			for i, r := range ranks {
				for j := range ranks {
					if i != j {
						r.Connect(j)
						ranks[j].Connect(i)
					}
				}
			}
			expectLinks(t, ranks, want, false)
			local, err := ranks[1].Local(t.Context())
			require.NoError(t, err)
			assert.Equal(t, []int{0, 1, 2, 3, 4, 5}, local)
		})
	}
}

func TestHandOverFailsAtEachStep(t *testing.T) {
	for victim, steps := range [][]string{{"create", "map", "link", "send"}, {"receive", "map", "link"}} {
		for _, step := range steps {
			var broken atomic.Bool
			faulty := func(transport string) func(*Config) {
				broken.Store(true)
				return func(c *Config) {
					c.Settings.Transport = transport
					c.Fault = func(at string) error {
						if at == step && c.Rank == victim && broken.Load() {
							return errors.New("injected")
						}
						return nil
					}
				}
			}
			why := fmt.Sprintf("on rank %d at step %q: injected", victim, step)
			t.Run(fmt.Sprint("auto ", step, victim), func(t *testing.T) {
				ranks := startAll(t, 2, faulty(Auto))
				ranks[victim].Connect(1 - victim)
				for _, got := range expectLinks(t, ranks, Unix, false) {
					assert.Contains(t, got, why)
				}
				for i, r := range ranks {
					require.ErrorContains(t, r.Upgrade(t.Context(), 1-i), why)
				}
				broken.Store(false)
				var both sync.WaitGroup
				for i, r := range ranks {
					both.Go(func() { assert.NoError(t, r.Upgrade(t.Context(), 1-i)) })
				}
				both.Wait()
				expectLinks(t, ranks, Shm, true)
				require.NoError(t, ranks[0].Upgrade(t.Context(), 1))
			})
			t.Run(fmt.Sprint("shm ", step, victim), func(t *testing.T) {
				ranks := startAll(t, 2, faulty(Shm))
				ranks[0].Connect(1)
				ranks[1].Connect(0)
				for _, r := range ranks {
					assert.ErrorContains(t, r.next(t).err, why)
				}
			})
		}
	}
}

func TestOtherHostMeansTCP(t *testing.T) {
	ranks := listenAll(t, 2, nil)
	for i, r := range ranks {
		elsewhere := r.self
		elsewhere.socket[0]++ // Nobody on this host has that socket.
		ranks[1-i].entry(i).SetAddress(elsewhere.encode())
	}
	for _, r := range ranks {
		require.NoError(t, r.Start())
	}
	ranks[1].Connect(0)
	expectLinks(t, ranks, TCP, false)
	require.ErrorIs(t, ranks[0].Upgrade(t.Context(), 1), ErrNotLocal)
	local, err := ranks[0].Local(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []int{0}, local)
}

func TestOtherHostNeedsTCP(t *testing.T) {
	for _, transport := range []string{Shm, Unix} {
		t.Run(transport, func(t *testing.T) {
			ranks := listenAll(t, 2, func(c *Config) { c.Settings.Transport = transport })
			other := ranks[1].self
			other.namespace++
			_, err := ranks[0].requireOneHost(1, other)
			require.NoError(t, err, "its socket is in reach")

			other.socket[0]++
			ranks[0].entry(1).SetAddress(other.encode())
			err = ranks[0].Start()
			assert.ErrorIs(t, err, errs.ErrConfig)
			assert.ErrorContains(t, err, "but ranks 0 and 1 are not; set Config.Transport or GEX_TRANSPORT to auto")
		})
	}
}

func TestSlowPeerIsAwaited(t *testing.T) {
	ranks := listenAll(t, 2, nil)
	require.NoError(t, ranks[0].Start())
	ranks[0].Connect(1)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	_, err := ranks[0].Local(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Empty(t, ranks[1].events)
	require.NoError(t, ranks[1].Start())
	expectLinks(t, ranks, Shm, false)
}

// overdue is a context whose deadline has passed, but whose timer has not fired.
type overdue struct{ context.Context }

func (overdue) Deadline() (time.Time, bool) { return time.Unix(1, 0), true }

func TestLateDialDoesNotLoseThePeer(t *testing.T) {
	ranks := startAll(t, 2, func(c *Config) { c.Settings.Transport = Shm })
	_, err := ranks[0].dialAddress(overdue{t.Context()}, ranks[0].stateOfEntry(ranks[0].entry(1)), ranks[1].self, request{purpose: forCheck})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.False(t, final(err))
}

func TestFailures(t *testing.T) {
	t.Run("gone", func(t *testing.T) {
		ranks := startAll(t, 2, nil)
		ranks[1].Close()
		ranks[0].Connect(1)
		assert.ErrorIs(t, ranks[0].next(t).err, ErrGone)
		assert.ErrorIs(t, ranks[0].Check(t.Context(), 1), ErrGone)
	})
	t.Run("refused", func(t *testing.T) {
		ranks := startAll(t, 2, nil)
		ranks[1].entry(0).MarkDown(errors.New("declared dead"))
		assert.NoError(t, ranks[1].Check(t.Context(), 0))
		assert.ErrorIs(t, ranks[0].Check(t.Context(), 1), errs.ErrExpelled)
		ranks[1].Connect(0)
		ranks[0].Connect(1)
		assert.ErrorIs(t, ranks[0].next(t).err, errs.ErrExpelled)
	})
	t.Run("marked down while dialling", func(t *testing.T) {
		ranks := listenAll(t, 2, nil)
		require.NoError(t, ranks[0].Start())
		ranks[0].Connect(1)
		cause := errors.New("declared dead")
		ranks[0].entry(1).MarkDown(cause)
		assert.ErrorIs(t, ranks[0].Upgrade(t.Context(), 1), cause)
		_, err := ranks[0].Open(t.Context(), 1, "any")
		assert.ErrorIs(t, err, cause)
	})
	t.Run("failed but not marked down", func(t *testing.T) {
		failures := make(chan error, 1)
		ranks := startAll(t, 2, func(c *Config) { c.OnFail = func(_ int, err error) { failures <- err } })
		ranks[0].entry(1).SetAddress([]byte("no address"))
		ranks[0].Connect(1)
		require.ErrorIs(t, <-failures, errs.ErrCorrupt)
		assert.NoError(t, ranks[1].Check(t.Context(), 0))
	})
	t.Run("no such rank", func(t *testing.T) {
		ranks := startAll(t, 2, nil)
		for _, number := range []int{-1, 0, 2} {
			ranks[0].Connect(number)
			assert.ErrorIs(t, ranks[0].Check(t.Context(), number), errs.ErrUnknownRank)
			assert.ErrorIs(t, ranks[0].Upgrade(t.Context(), number), errs.ErrUnknownRank)
			assert.NoError(t, ranks[0].Obstacle(number))
		}
	})
	t.Run("secret", func(t *testing.T) {
		ranks := startAll(t, 2, func(c *Config) { c.Credentials.Secret = []byte{byte(c.Rank)} })
		ranks[0].Connect(1)
		assert.ErrorIs(t, ranks[0].next(t).err, errs.ErrAuth)
		assert.Eventually(t, func() bool { return ranks[1].Dropped() == 1 }, 10*time.Second, time.Millisecond)
	})
	t.Run("close while dialling", func(t *testing.T) {
		ranks := listenAll(t, 2, nil)
		require.NoError(t, ranks[0].Start())
		ranks[0].Connect(1)
		ranks[0].Close()
		assert.ErrorIs(t, ranks[0].Upgrade(t.Context(), 1), errs.ErrClosed)
	})
}

func TestServicePassesFiles(t *testing.T) {
	ranks := startAll(t, 2, func(c *Config) { c.Settings.Transport = TCP })
	ranks[1].Serve("echo", func(from int, c *net.UnixConn) {
		defer c.Close()
		if f, err := transport.ReceiveFile(c); assert.NoError(t, err) {
			fmt.Fprint(f, "from ", from)
			f.Close()
		}
		_, _ = io.Copy(io.Discard, c)
	})
	_, err := ranks[0].Open(t.Context(), 1, "other")
	require.ErrorContains(t, err, `no service "other"`)
	c, err := ranks[0].Open(t.Context(), 1, "echo")
	require.NoError(t, err)
	defer c.Close()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	require.NoError(t, transport.SendFiles(c, w))
	w.Close()
	got, _ := io.ReadAll(r)
	assert.Equal(t, "from 0", string(got))
	ranks[1].Close() // The service is still reading.
}

func TestFileLimitLosesOnlyTheDescriptor(t *testing.T) {
	ranks := startAll(t, 2, nil)
	served := make(chan *net.UnixConn)
	ranks[1].Serve("files", func(_ int, c *net.UnixConn) { served <- c })
	from, err := ranks[0].Open(t.Context(), 1, "files")
	require.NoError(t, err)
	defer from.Close()
	to := <-served
	defer to.Close()
	file, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, errors.Join(transport.SendFiles(from, file), transport.SendFiles(from, file)))

	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	_, lost := transport.ReceiveFile(to)
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
	require.ErrorIs(t, lost, transport.ErrFilesLost)

	received, err := transport.ReceiveFile(to)
	require.NoError(t, err)
	defer received.Close()
	flags, err := unix.FcntlInt(received.Fd(), unix.F_GETFD, 0)
	require.NoError(t, err)
	assert.Equal(t, unix.FD_CLOEXEC, flags)
}

func FuzzParsers(f *testing.F) {
	f.Add(address{}.encode())
	f.Add(address{tcp: netip.MustParseAddrPort("127.0.0.1:7"), advertised: []string{"node:7", "[fd00::1]:7"}}.encode())
	f.Add([]byte{noteFailed, 1, 0, 'x'})
	f.Fuzz(func(t *testing.T, b []byte) {
		if a, err := parseAddress(b); err == nil {
			assert.Equal(t, b, a.encode())
		}
		if outcome, _ := readNote(bytes.NewReader(b)); outcome != nil {
			assert.LessOrEqual(t, len(outcome.Error()), maxNoteText)
		}
	})
}

func TestAMemberTakesAnEntranceThatHasBecomeFree(t *testing.T) {
	name := "@gex-test-" + rand.Text()
	ranks := listenAll(t, 2, func(c *Config) { c.Entrances, c.Settings.Heartbeat = []string{name}, 100*time.Millisecond })
	ranks[0].Close()
	require.Eventually(t, func() bool {
		c, err := net.Dial("unix", name)
		return err == nil && c.Close() == nil
	}, time.Minute, time.Millisecond)
}
