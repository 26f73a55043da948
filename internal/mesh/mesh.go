// Package mesh makes the connections between the ranks of a job, on demand:
// it listens, dials, authenticates, picks the transport and hands over shared
// memory. What then travels on a connection is not its business.
//
// Who is in the job, where each rank listens and which ranks are dead is read
// from the directory whenever it is needed.
//
// Both ranks of a pair may dial at once. Of the Unix connections between the two, the
// lower rank lets one at a time go ahead. Package resume chooses among TCP connections.
package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/reach"
	"github.com/activemsg/activemsg/internal/transport"
)

var (
	// ErrGone says that a process no longer listens at its address.
	ErrGone = errors.New("its process has exited")
	// ErrNotLocal says that a rank's Unix socket cannot be reached.
	ErrNotLocal = errors.New("it has exited, or is on another host or in another network namespace")
)

// Config describes one rank.
type Config struct {
	Rank        int
	Job         [16]byte
	Credentials auth.Credentials
	// Binding says where to listen for TCP, and what to advertise.
	Binding reach.Binding
	// Proven, if set, is an address at which this rank has reached another. It is tried
	// first for every rank that has it.
	Proven netip.Addr
	// Directory must have an entry for Rank by the time of Listen. Once another
	// rank's entry is down, dialling it stops without OnFail, and its own dials
	// fail with errs.ErrExpelled. A callback that is under way may still arrive.
	Directory *directory.Directory
	Settings  Settings
	Log       *slog.Logger

	// Fault, if set, is called before each step of the shared-memory hand-over
	// and fails it by returning an error. It is for tests.
	Fault func(step string) error

	// OnLink owns the connection. It and OnFail run one at a time for a rank, and the other
	// callbacks may overlap them. All come only after Start. They may call Connect and MarkDown, but not Close.
	OnLink func(rank int, c Connection)
	// OnFail says that rank cannot be linked, and should mark it down before it
	// returns. The mesh does not remember a failure, so until then either
	// callback may follow.
	OnFail func(rank int, err error)
	// OnRefusal is told of each Refusal that Connect meets. The dialling goes on.
	OnRefusal func(rank int, err error)
	// OnHeartbeat is told of each heartbeat that comes from a rank's SendHeartbeat.
	OnHeartbeat func(rank int)
	Streams     Streams

	// OnApplicant is set in an open job. It owns the connection of a process that asks to
	// join, and runs on a goroutine that Close waits for.
	OnApplicant func(net.Conn)
	// Entrances are abstract Unix names at which such processes look for a member. This
	// one listens at the first that is free, or else at the first to become so.
	Entrances []string
	// AppliedAt is set if this process is such an applicant, to the number of a view that does
	// not have it. Rank then counts only from Assume on.
	AppliedAt uint64
	// Clients takes those who connect with a client's secret.
	Clients Clients
	// Pipe, if set, is the only way to the job's one other rank. Close closes it.
	Pipe Pipe
}

// A Pipe makes Unix connections between two processes, with no address.
type Pipe interface {
	net.Listener
	Dial() (net.Conn, error)
}

// A Connection is a finished path to another rank.
type Connection struct {
	// Link is nil for TCP. That has a number of Streams instead, which get their connections
	// from Offer. If this rank has Dialled the first, it is to dial the others.
	Link    transport.Link
	Streams int
	Dialled bool
	// Transport is Shm, Unix, TCP or TLS, and Why says why it was chosen.
	Transport string
	Why       string
	// Replaces is set if the connection comes from Upgrade.
	Replaces bool
	// Checksum is set if either rank wants checksums on this transport.
	Checksum bool
}

// Close closes the link, if there is one.
func (c Connection) Close() {
	if c.Link != nil {
		c.Link.Close()
	}
}

// A Mesh is one rank's end of all its connections.
type Mesh struct {
	config   Config
	process  process
	features featureSet
	self     address
	ownIPs   func() []reach.InterfaceIP
	acceptor auth.Acceptor
	ctx      context.Context // It ends at Close.
	cancel   context.CancelCauseFunc
	running  sync.WaitGroup
	started  chan struct{} // Start closes it.

	// misdirected counts connections that proved the secret, but whose hello was
	// malformed, or named another job or a wrong process.
	misdirected atomic.Uint64
	warnedShort atomic.Bool
	heartbeat   atomic.Duration
	heartbeats  atomic.Uint64 // It counts those sent out of band.

	// calling is held for reading during a callback, so that Forget can wait for those under way.
	calling sync.RWMutex

	mu       sync.Mutex
	states   map[*directory.Entry]*dialState
	services map[string]func(int, *net.UnixConn)
}

// Listen opens this rank's listeners.
func Listen(config Config) (*Mesh, error) {
	config.setDefaults()
	if err := config.check(); err != nil {
		return nil, fmt.Errorf("%w: %w", errs.ErrConfig, err)
	}
	m := &Mesh{
		config:   config,
		process:  processOf(config.Directory.Get(config.Rank)),
		self:     address{kernel: kernelID(), cores: cpu.Cores(), namespace: namespaceID()},
		ownIPs:   sync.OnceValue(reach.InterfaceIPs),
		started:  make(chan struct{}),
		states:   map[*directory.Entry]*dialState{},
		services: map[string]func(int, *net.UnixConn){},
	}
	m.heartbeat.Store(config.Settings.Heartbeat)
	listeners, err := m.listen()
	if err != nil {
		return nil, err
	}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	m.acceptor.Credentials = config.Credentials
	m.acceptor.Answer = m.answer
	m.acceptor.Admit, m.acceptor.TakesClients = m.admit, true
	m.acceptor.TakeOneWay = m.takeHeartbeat
	m.acceptor.Log = config.Log
	m.acceptor.Reject = func(from net.Addr, err error) {
		config.Log.Debug("dropped a connection", "from", from, "error", err)
	}
	for _, l := range listeners {
		m.running.Go(func() { m.acceptor.Serve(m.ctx, l) })
	}
	if len(config.Entrances) > 0 && !m.takeEntrance() {
		m.running.Go(m.awaitEntrance)
	}
	return m, nil
}

func (c *Config) setDefaults() {
	c.Settings.Transport = cmp.Or(c.Settings.Transport, Auto)
	c.Settings.Checksum = cmp.Or(c.Settings.Checksum, "auto")
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
}

func (c *Config) check() error {
	switch {
	case c.Directory == nil:
		return errors.New("the mesh needs a directory")
	case c.Directory.Get(c.Rank) == nil:
		return fmt.Errorf("rank %d in a job of %d", c.Rank, c.Directory.Size())
	case c.Settings.Transport == Shm && !linux:
		return errors.New("transport shm needs Linux; use auto")
	}
	return c.Settings.check()
}

// Address returns what the other ranks need to reach this one.
func (m *Mesh) Address() []byte { return m.self.encode() }

// Start checks the addresses in the directory, where every rank that is not down
// must have one by now. Until Start, dials in both directions wait. It must be
// called at most once with success.
func (m *Mesh) Start() error {
	// One dial is enough to fail a job that spans hosts on each of its ranks.
	dialled := false
	for rank := range m.config.Directory.Size() {
		entry := m.config.Directory.Get(rank)
		if entry.Down() != nil {
			continue
		}
		a, err := addressOf(entry)
		if err == nil && !dialled {
			dialled, err = m.requireOneHost(rank, a)
		}
		if err != nil {
			return err
		}
	}
	close(m.started)
	return nil
}

// helloTo returns what this rank says to another process in the handshake.
func (m *Mesh) helloTo(to process, r request) hello {
	h := hello{request: r, job: m.config.Job, from: m.process, to: to, features: m.features, settings: m.config.Settings}
	h.settings.Heartbeat = m.heartbeat.Load()
	return h
}

// SetHeartbeat puts the time that an open job has settled on in place of this rank's own.
func (m *Mesh) SetHeartbeat(d time.Duration) { m.heartbeat.Store(d) }

// Dropped counts the connections that came from outside the job.
func (m *Mesh) Dropped() uint64 { return m.acceptor.Dropped() + m.misdirected.Load() }

// Close ends all listening and dialling, and waits for running callbacks.
// Connections already given to OnLink are their owner's to close.
func (m *Mesh) Close() {
	m.mu.Lock()
	for _, d := range m.states {
		d.cancel(errs.ErrClosed)
	}
	m.cancel(errs.ErrClosed)
	m.mu.Unlock()
	m.running.Wait()
}

// spawn runs f on a goroutine that Close waits for, and returns false if the
// mesh is closed already.
func (m *Mesh) spawn(f func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return false
	}
	m.running.Go(f)
	return true
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (m *Mesh) awaitStart(ctx context.Context) error {
	select {
	case <-m.started:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
