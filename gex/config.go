package gex

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os/exec"
	"time"

	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/setting"
	"github.com/activemsg/activemsg/internal/wire"
)

// Config holds a runtime's settings. The zero Config works: the launcher says
// which rank this is, and with no launcher the job has one rank. A field that is
// zero takes its environment variable, if it names one, and then its default.
//
// All ranks must agree on Transport, Checksum, Lanes, Heartbeat, Size, Secret, the
// use of TLS and some Limits, or Join fails. In an open job, Checksum, Lanes and Heartbeat
// may differ.
type Config struct {
	// Logger takes all that the runtime logs. The default is slog.Default().
	Logger *slog.Logger

	// Transport (GEX_TRANSPORT) is "auto", "shm", "unix" or "tcp". The default,
	// "auto", takes shared memory where it works and a socket elsewhere.
	Transport string
	// Checksum (GEX_CHECKSUM) is "auto", "on" or "off". With the default, "auto",
	// frames carry a CRC-32C on TCP without TLS.
	Checksum string
	// Lanes (GEX_LANES) is the number of connections to a TCP peer, across which
	// large puts, gets and replies are split. The default is 1, and the most 64.
	Lanes int
	// Long (GEX_LONG) is how a long message's payload travels: "ordered", just
	// ahead of its header; "put", with the header sent once it has landed; or "get",
	// fetched by the target. The default, "auto", chooses for each message.
	Long string
	// Heartbeat (GEX_HEARTBEAT, as in "10s") is how long a peer may be silent
	// before it is dead for good. The default is 30 s, and the minimum 100 ms.
	Heartbeat time.Duration
	// Watchdog (GEX_WATCHDOG, as in "1m", or "off") is how long a wait or a plain
	// handler may make no progress before the Logger is told, once, what holds it
	// up. The default is 10 s, and the minimum 10 ms. A negative one turns it off.
	Watchdog time.Duration
	// Spin (GEX_SPIN, as in "20us", or "off") is the longest that the runtime looks for
	// traffic before it sleeps. It spins only while that has lately saved a wake-up. The
	// default is 100 µs, and the maximum 1 s. A negative one turns spinning off.
	Spin time.Duration

	// Rank (GEX_RANK) and Size (GEX_SIZE) place this process in a job that has no
	// launcher. Rank counts only if Size is set. A Size of 1 ignores any launcher, and
	// so does GEX_SIZE=1 with no GEX_RANK.
	Rank, Size int
	// Addr (GEX_ADDR) is the host:port at which rank 0 then listens during Join.
	Addr string
	// Secret (GEX_SECRET, or the file GEX_SECRET_FILE) then authenticates the ranks.
	Secret []byte
	// Open (GEX_OPEN=1) lets ranks restart, join and leave while the job runs. Size is then
	// the size at which the job first forms, and Rank may be beyond it. Addr may list several
	// members' Listen addresses, with commas, rank 0's first. A process that has Addr and no
	// rank gets a free one in Join.
	Open bool
	// AcceptedSecrets (GEX_ACCEPTED_SECRETS, or the file GEX_ACCEPTED_SECRETS_FILE, with one on
	// each line) are secrets that other ranks may prove in place of Secret. With them an open
	// job changes its secret by rolling restarts.
	AcceptedSecrets [][]byte
	// ClientSecret (GEX_CLIENT_SECRET, or the file GEX_CLIENT_SECRET_FILE) authenticates the clients
	// of an open job. A member without one takes none. It must differ from Secret.
	ClientSecret []byte
	// Client makes the runtime a client of the open job at Addr, and no member. Join dials any
	// member, and the client moves to another when that one goes. Whichever it has is its rank 0.
	// It can only make calls and open streams, to handlers that are marked [ForClients].
	Client bool
	// Worker makes the runtime rank 0 of a job of two, whose rank 1 is this command. Join starts it,
	// and links to the first runtime that it makes with no place in its Config: over shared memory,
	// with no listener and no IP. If it dies, before or after it has joined, the error is a PeerError.
	// Close waits up to 30 s for it to exit, and returns its exec.ExitError. It is killed when the
	// runtime ends in any other way, and on Linux when this process does. Call neither Start nor Wait.
	Worker *exec.Cmd
	// Bootstrap, if set, replaces Rank, Size, Addr and Secret, and the detection of launchers.
	Bootstrap Bootstrap
	// Interface (GEX_INTERFACE) names the network interface, address or CIDR at
	// which peers reach this rank. By default they try the one that reached rank 0
	// and, unless Addr is numeric, the host's others.
	Interface string
	// Listen (GEX_LISTEN) is the [HOST]:PORT[-PORT] at which this rank takes its peers'
	// connections, as in ":7001-7100" behind a firewall. Each rank of a host takes
	// the first port that is free. The default is any port.
	Listen string
	// Advertise (GEX_ADVERTISE) is the HOST[:PORT] that peers dial in place of this
	// rank's own addresses, as behind NAT. They resolve a name at each dial. The
	// default port is the one that the rank listens on.
	Advertise string

	// TLS (GEX_TLS=1) encrypts TCP with TLS 1.3, keyed from the job's secret.
	TLS bool
	// TLSConfig encrypts TCP with the program's own certificates instead.
	TLSConfig *tls.Config

	// Limits bounds the rank's memory.
	Limits Limits
}

// Limits bounds a rank's memory. Sizes are in bytes, and zero takes the default.
// All ranks must agree on MaxPayload, Window and BufferSize, and in a fixed job on RingSize.
type Limits struct {
	// MaxPayload is the largest payload of a message or reply: 1 GiB.
	MaxPayload int
	// Window is the credit of one endpoint with one endpoint of a peer: 4 MiB,
	// shrinking to 64 KiB as the job grows. A message costs its size plus 128. Each
	// direction of a stream has a quarter of it.
	Window int
	// LargeBudget is what an endpoint holds of messages larger than the window:
	// 256 MiB. One always fits.
	LargeBudget int
	// BufferSize is that of a packet buffer: 64 KiB, which is also the most. A
	// message that does not fit in one is fragmented.
	BufferSize int
	// BufferBudget is the size of the pool of packet buffers: 8 MiB, and at least
	// one buffer. Beyond it, buffers are borrowed from the heap.
	BufferBudget int
	// FragmentSize is how much of a large transfer goes before others get a turn:
	// 1 MiB, shrinking to 64 KiB as the job grows.
	FragmentSize int
	// RingSize is that of a shared-memory ring, a power of two: 1 MiB, shrinking
	// to 16 KiB as the job grows.
	RingSize int
	// MaxOverflow is how much an endpoint's plain handlers may send beyond their
	// credit before they get ErrOverflow: 256 MiB.
	MaxOverflow int
	// MaxConcurrent and MaxConcurrentBytes cap the concurrent handlers that run at
	// once, and their messages: 16,384 and 256 MiB. Streams and unanswered deferred
	// calls count among those handlers. See Concurrent.
	MaxConcurrent      int
	MaxConcurrentBytes int
	// MaxReverseGets is how many payloads of one peer's long messages this rank
	// fetches at once: 16.
	MaxReverseGets int
	// MaxClients is how many clients a member of an open job has at once: 10,000.
	MaxClients int
}

// A Bootstrap connects a job to a launcher that gex does not know.
type Bootstrap interface {
	// Rank and Size give this process's place in the job. New calls them.
	Rank() int
	Size() int
	// Broadcast returns rank 0's data on every rank. Each Join calls it once on
	// every rank. The data is at most 512 bytes and holds the job's secret.
	Broadcast(ctx context.Context, data []byte) ([]byte, error)
}

const (
	defaultWatchdog = 10 * time.Second
	minWatchdog     = 10 * time.Millisecond
)

// newEngine completes and checks c, and returns the engine that it describes.
func (c *Config) newEngine() (*engine.Engine, error) {
	log := cmp.Or(c.Logger, slog.Default())
	warnOfMisspeltVariables(log)
	if err := c.readEnvironment(); err != nil {
		return nil, err
	}
	c.Watchdog = cmp.Or(c.Watchdog, defaultWatchdog)
	if 0 < c.Watchdog && c.Watchdog < minWatchdog {
		return nil, fmt.Errorf("%w: Watchdog (GEX_WATCHDOG) is %v: use at least %v", ErrConfig, c.Watchdog, minWatchdog)
	}
	place, err := bootstrap.Detect(bootstrap.Options{
		Rank: c.Rank, Size: c.Size, Addr: c.Addr, Secret: c.Secret, Custom: c.Bootstrap,
		Open: c.Open, Client: c.Client, Worker: c.Worker, AcceptedSecrets: c.AcceptedSecrets, ClientSecret: c.ClientSecret,
		Interface: c.Interface, Listen: c.Listen, Advertise: c.Advertise, TLS: c.TLS, TLSConfig: c.TLSConfig, Log: log,
	})
	if err != nil {
		return nil, err
	}
	settings := engine.Settings{
		Transport: c.Transport, Checksum: c.Checksum, Long: c.Long, Lanes: c.Lanes, Heartbeat: c.Heartbeat, Spin: c.Spin,
		Limits: dispatch.Limits(c.Limits),
	}
	if place.Paired() && setting.Word(c.Transport) == "tcp" { // which may be meant for a job that the parent is in
		settings.Transport = "auto"
	}
	if c.Client {
		settings.Window, settings.MaxPayload = wire.ClientWindow, wire.ClientMaxPayload
	}
	if err := settings.Resolve(max(1, place.Size)); err != nil {
		return nil, err
	}
	return engine.New(place, settings, log), nil
}
