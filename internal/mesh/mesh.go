// Package mesh makes the connections between the ranks of a job, on demand:
// it listens, dials, authenticates, picks the transport and hands over shared
// memory. What then travels on a connection is not its business.
//
// Both ranks of a pair may dial at once, so the lower rank arbitrates: of the
// connections that reach it, it lets one at a time go ahead.
package mesh

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/transport"
)

// Names of transports. Auto is only a setting and TLS only an outcome.
const (
	Auto = "auto"
	Shm  = "shm"
	Unix = "unix"
	TCP  = "tcp"
	TLS  = "tls"
)

// MaxLanes is the limit of Config.Lanes.
const MaxLanes = 64

var (
	// ErrGone says that nothing listens at a rank's address any more.
	ErrGone = errors.New("its process has exited")
	// ErrRefused says that the other rank has called Refuse on this one.
	ErrRefused = errs.ErrExpelled
	// ErrNotLocal says that a rank's Unix socket cannot be reached.
	ErrNotLocal = errors.New("it has exited, or is on another host or in another network namespace")
)

// Config describes one rank. Size, Transport, RingSize, Lanes and Settings
// must be the same on both ends of a connection.
type Config struct {
	Rank, Size  int
	Job         [16]byte
	Credentials auth.Credentials
	IP          netip.Addr // to listen on and advertise; loopback if unset
	Transport   string     // Auto, Shm, Unix or TCP
	RingSize    int
	Lanes       int    // TCP connections per peer
	Settings    string // whatever else ranks must agree on, in readable form
	Log         *slog.Logger

	// Fault, if set, is called before each step of the shared-memory hand-over
	// and fails it by returning an error. It is for tests.
	Fault func(step string) error

	// OnLink owns the connection. The callbacks for one rank run one at a time,
	// and only after Start. They may call Connect and Refuse, but not Close.
	OnLink func(rank int, c Connection)
	OnFail func(rank int, err error)
}

// A Connection is a finished path to a peer.
type Connection struct {
	Link      transport.Link
	Lanes     []transport.Link // the extra TCP ones, in the same order on both ranks
	Transport string           // Shm, Unix, TCP or TLS
	Why       string           // why this transport
	Replaces  bool             // it comes from Upgrade
}

// Close closes every link of the connection.
func (c Connection) Close() {
	if c.Link != nil {
		c.Link.Close()
	}
	for _, lane := range c.Lanes {
		lane.Close()
	}
}

// A Mesh is one rank's end of all its connections.
type Mesh struct {
	config   Config
	settings string
	self     address
	acceptor auth.Acceptor
	ctx      context.Context // ends at Close
	cancel   context.CancelCauseFunc
	running  sync.WaitGroup

	misdirected atomic.Uint64 // connections with the secret but for another job or rank

	started   chan struct{}
	addresses []address // set before started closes

	mu       sync.Mutex
	peers    map[int]*peer
	services map[string]func(int, *net.UnixConn)
}

// Listen opens this rank's listeners.
func Listen(config Config) (*Mesh, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	m := &Mesh{
		config: config,
		settings: fmt.Sprintf("size=%d transport=%s ring=%d lanes=%d %s",
			config.Size, config.Transport, config.RingSize, config.Lanes, config.Settings),
		self:     address{kernel: kernelID(), cores: cpu.Cores(), namespace: namespaceID()},
		started:  make(chan struct{}),
		peers:    map[int]*peer{},
		services: map[string]func(int, *net.UnixConn){},
	}
	listeners, err := m.listen()
	if err != nil {
		return nil, err
	}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	m.acceptor.Credentials = config.Credentials
	m.acceptor.Hello = m.hello(request{})
	m.acceptor.Admit = m.admit
	m.acceptor.Log = config.Log
	m.acceptor.Reject = func(from net.Addr, err error) {
		config.Log.Debug("dropped a connection", "from", from, "error", err)
	}
	for _, l := range listeners {
		m.running.Go(func() { m.acceptor.Serve(m.ctx, l) })
	}
	return m, nil
}

func (c *Config) complete() error {
	if c.Transport == "" {
		c.Transport = Auto
	}
	if !c.IP.IsValid() {
		c.IP = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
	switch {
	case c.Rank < 0 || c.Rank >= c.Size:
		return fmt.Errorf("%w: rank %d in a job of %d", errs.ErrConfig, c.Rank, c.Size)
	case c.Lanes < 1 || c.Lanes > MaxLanes:
		return fmt.Errorf("%w: %d lanes; use 1 to %d", errs.ErrConfig, c.Lanes, MaxLanes)
	case c.Transport != Auto && c.Transport != Shm && c.Transport != Unix && c.Transport != TCP:
		return fmt.Errorf("%w: transport %q; use auto, shm, unix or tcp", errs.ErrConfig, c.Transport)
	case c.Transport == Shm && !linux:
		return fmt.Errorf("%w: transport shm needs Linux; use auto", errs.ErrConfig)
	}
	return nil
}

// listen opens every listener that may be of use. Only those that the job is
// sure to need have to work.
func (m *Mesh) listen() ([]net.Listener, error) {
	var listeners []net.Listener
	var unixErr, tcpErr error
	want := m.config.Transport
	if linux || want == Unix {
		var name socketName
		rand.Read(name[:])
		var l net.Listener
		if l, unixErr = net.Listen("unix", name.path()); unixErr == nil {
			listeners, m.self.socket = append(listeners, l), name
		}
	}
	if want == Auto || want == TCP {
		lc := net.ListenConfig{KeepAlive: -1} // silence is for the heartbeat to judge
		lc.SetMultipathTCP(false)
		var l net.Listener
		if l, tcpErr = lc.Listen(context.Background(), "tcp", netip.AddrPortFrom(m.config.IP, 0).String()); tcpErr == nil {
			listeners = append(listeners, l)
			m.self.tcp = netip.AddrPortFrom(m.config.IP, uint16(l.Addr().(*net.TCPAddr).Port))
		}
	}
	if len(listeners) == 0 || tcpErr != nil && (want == TCP || !m.config.IP.IsLoopback()) {
		for _, l := range listeners {
			l.Close()
		}
		return nil, fmt.Errorf("listening for transport %s: %w", want, errors.Join(unixErr, tcpErr))
	}
	return listeners, nil
}

// Address returns what the other ranks need to reach this one.
func (m *Mesh) Address() []byte { return m.self.encode() }

// Start gives the mesh every rank's Address. Until then, dials in both
// directions wait. It must be called at most once with success.
func (m *Mesh) Start(addresses [][]byte) error {
	if len(addresses) != m.config.Size {
		return fmt.Errorf("%w: %d addresses for a job of %d ranks", errs.ErrMismatch, len(addresses), m.config.Size)
	}
	parsed := make([]address, len(addresses))
	for rank, b := range addresses {
		var err error
		if parsed[rank], err = parseAddress(b); err != nil {
			return fmt.Errorf("the address of rank %d: %w", rank, err)
		}
	}
	if err := m.requireOneHost(parsed); err != nil {
		return err
	}
	m.addresses = parsed
	close(m.started)
	return nil
}

// requireOneHost fails a job without TCP that spans hosts, on each of its ranks.
// The ids can differ within a host, so they only pick the rank to try.
func (m *Mesh) requireOneHost(addresses []address) error {
	rank := slices.IndexFunc(addresses, func(a address) bool { return a.kernel != m.self.kernel || a.namespace != m.self.namespace })
	if t := m.config.Transport; rank < 0 || t != Shm && t != Unix {
		return nil
	}
	conn, err := m.reach(m.ctx, addresses[rank], forProbe)
	if err == nil {
		conn.Close()
	} else if errors.Is(err, ErrNotLocal) {
		return fmt.Errorf("%w: transport %s needs all ranks on one host and in one network namespace, but ranks %d and %d are not; "+
			"set Config.Transport or GEX_TRANSPORT to auto, which uses TCP between hosts", errs.ErrConfig, m.config.Transport, m.config.Rank, rank)
	}
	return nil
}

// Nearby counts the ranks that may run on this rank's cores, this one included,
// and gives its place among them. It is valid after Start.
func (m *Mesh) Nearby() (place, n int) {
	for rank, a := range m.addresses {
		if rank == m.config.Rank {
			place = n
		}
		if a.kernel == m.self.kernel && a.cores&m.self.cores != 0 {
			n++
		}
	}
	return place, n
}

// Dropped counts the connections that came from outside the job.
func (m *Mesh) Dropped() uint64 { return m.acceptor.Dropped() + m.misdirected.Load() }

// Close ends all listening and dialling, and waits for running callbacks.
// Connections already given to OnLink are their owner's to close.
func (m *Mesh) Close() {
	m.mu.Lock()
	m.cancel(errs.ErrClosed)
	m.mu.Unlock()
	m.running.Wait()
}

// spawn runs f on a goroutine that Close waits for, unless it is too late.
func (m *Mesh) spawn(f func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return false
	}
	m.running.Go(f)
	return true
}

func (m *Mesh) awaitStart(ctx context.Context) error {
	select {
	case <-m.started:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
