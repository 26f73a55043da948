// Package bootstrap finds out which rank of which job this process is, and
// exchanges the ranks' addresses.
//
// Launchers differ only in how a rank learns where rank 0 listens and what the
// secret is. From there one rendezvous serves them all: every rank hands its
// card to rank 0 and takes a seat in a tree, down which rank 0 sends a single
// verdict, either the directory or the reason for failure.
package bootstrap

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os/exec"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/notice"
	"github.com/activemsg/activemsg/internal/reach"
	"github.com/activemsg/activemsg/internal/worker"
)

// Limits.
const (
	MaxRanks   = 1 << 20
	MaxAddress = 2 << 10  // bytes in Card.Address
	MaxProfile = 64 << 20 // bytes in Card.Profile
)

// Options are the program's settings. Each overrides its environment variable.
type Options struct {
	Rank, Size      int    // Size 0: detect both
	Addr            string // where rank 0 listens: host:port, or an abstract Unix name "@name"
	Secret          []byte
	Interface       string // a name, an address or a CIDR
	Listen          string // [HOST]:PORT[-PORT]
	Advertise       string // HOST[:PORT]
	TLS             bool
	TLSConfig       *tls.Config
	Open            bool
	Client          bool
	AcceptedSecrets [][]byte
	ClientSecret    []byte
	Worker          *exec.Cmd
	Custom          Bootstrap
	Log             *slog.Logger
}

// A Bootstrap connects a job to a launcher that can pass a value between ranks.
type Bootstrap interface {
	Rank() int
	Size() int
	// Broadcast returns rank 0's data on every rank. Each Join calls it once on
	// every rank. The data is at most 512 bytes and holds the job's secret.
	Broadcast(ctx context.Context, data []byte) ([]byte, error)
}

// Site is what a rank must know to open its listeners.
type Site struct {
	Job         [16]byte // new for each Join
	Credentials auth.Credentials
	Binding     reach.Binding
	Proven      netip.Addr // where this rank reached rank 0
	// Entrances are the abstract Unix names at which the members of an open job are found.
	Entrances []string
	// Pipe is set between a parent and its worker.
	Pipe *worker.Pipe
}

// Card is what a rank tells all the others.
type Card struct {
	Address []byte
	Profile []byte // mostly equal on all ranks, so it travels deduplicated
	// Heartbeat is the rank's own heartbeat time.
	Heartbeat time.Duration
}

// Directory holds every rank's card.
type Directory struct {
	Addresses [][]byte // by rank
	Profiles  [][]byte // distinct, in the order of their lowest ranks
	ProfileOf []int    // by rank, an index into Profiles
	// Heartbeat is the longest on any card.
	Heartbeat time.Duration
}

// The values of Job.Launcher that decide something.
const (
	Gexrun     = "gexrun"
	bySlurm    = "Slurm"
	byConfig   = "config"
	noLauncher = "none"
)

// Job is this process's place in a job. Join and Leave must not overlap.
type Job struct {
	Rank, Size int
	Launcher   string // for people to read, and one of the constants above or another text

	// Open says that processes may join later. Rank may then be Size or more. If AnyRank is
	// set, the job is to choose one, and Rank is 0; if that process has no size either, Size is 0.
	Open, AnyRank bool
	// Client says that the process is in no job. It takes the member that it dials for rank 0 of
	// two, and itself for rank 1.
	Client bool

	addr        string
	members     []string // the addresses at which an open job's members may be
	credentials auth.Credentials
	iface       string
	listening   listening
	carrier     Bootstrap // if not nil, it carries rank 0's address and the secret
	pmi         *pmi
	command     *exec.Cmd       // a parent's
	process     *worker.Process // likewise, while it runs
	pipe        *worker.Pipe    // a worker's
	gexrun      notice.Sender
	claim       claim
	log         *slog.Logger
	fanout      int
	// grace is how long a rank whose context has ended still waits for the verdict,
	// and how long a child that has been sent the verdict may take to hang up.
	grace   time.Duration
	dropped atomic.Uint64
	// obstacle is set while Join dials rank 0.
	obstacle atomic.Error
}

// Join calls listen at most once and returns the cards of all ranks. It is all
// or nothing, and can be tried again. When ctx ends it takes up to a second
// more to learn from rank 0 which ranks never came.
//
// A job of one rank calls listen too, but itself opens nothing.
func (j *Job) Join(ctx context.Context, listen func(Site) (Card, error)) (*Directory, error) {
	r := j.newRound(listen)
	join := r.follow
	switch {
	case j.command != nil:
		join = r.startWorker
	case j.pipe != nil:
		join = r.joinParent
	case j.Size == 1:
		join = r.alone
	case j.Rank == 0:
		join = r.lead
	}
	directory, err := join(ctx)
	var f *fault
	if errors.As(err, &f) {
		err = f.seenWith(r.listenErr, ctx.Err())
	}
	return directory, err
}

// Joining tells gexrun that this rank is in Join, until ended is called.
func (j *Job) Joining() (ended func()) {
	joining := notice.Notice{Kind: notice.Joining, Rank: j.Rank}
	if j.Open {
		joining.Text = notice.OpenJob
	}
	j.gexrun.Send(joining)
	return func() { j.gexrun.Send(notice.Notice{Kind: notice.JoinEnded, Rank: j.Rank}) }
}

// Started tells gexrun that this rank runs, and so owes a Leave or an Abort.
// Join cannot, since the ranks may yet disagree on what it returned.
func (j *Job) Started() {
	j.claim.take()
	j.gexrun.Send(notice.Notice{Kind: notice.Started, Rank: j.Rank})
}

// Leave tells the launcher that this rank has finished cleanly. Under PMI the
// process cannot join a job again.
func (j *Job) Leave() error {
	j.claim.release()
	j.gexrun.Send(notice.Notice{Kind: notice.Left, Rank: j.Rank})
	if j.pmi == nil {
		return nil
	}
	return j.pmi.finalize()
}

// Abort tells gexrun why this rank gives up. It does not use PMI's abort, which
// would kill the process before it could print the reason: a PMI launcher
// learns of the failure when the process exits without having called Leave.
func (j *Job) Abort(reason string) {
	j.claim.release()
	j.gexrun.Send(notice.Notice{Kind: notice.Aborted, Rank: j.Rank, Text: reason})
}

// Lost tells gexrun that a peer is gone, so that it blames the peer if this
// rank fails next. Call it before the program can see the error.
func (j *Job) Lost(peer int) {
	j.gexrun.Send(notice.Notice{Kind: notice.Lost, Rank: j.Rank, Peer: peer})
}

// Addr returns where rank 0 listens, if that is known before Join. While Join has yet to
// reach rank 0, obstacle has the latest dial's answers, and the setting to change.
func (j *Job) Addr() (addr string, obstacle error) { return j.addr, j.obstacle.Load() }

// SetObstacle records why a process has not joined an open job yet.
func (j *Job) SetObstacle(err error) { j.obstacle.Store(err) }

// Dropped counts the connections that the rendezvous has turned away.
func (j *Job) Dropped() uint64 { return j.dropped.Load() }

// A round is one call of Join.
type round struct {
	*Job
	listen    func(Site) (Card, error)
	site      Site
	listenErr error
}

func (j *Job) newRound(listen func(Site) (Card, error)) *round {
	return &round{Job: j, listen: listen, site: Site{Credentials: j.credentials, Entrances: j.entrances()}}
}

func (r *round) alone(ctx context.Context) (_ *Directory, err error) {
	rand.Read(r.site.Job[:])
	if r.Admits() {
		r.site.Binding, err = r.bindAtAddr(ctx)
	} else {
		r.site.Credentials.Secret = []byte(rand.Text())
	}
	return compile([]*entry{r.prepare(err)}).outcome(1)
}

// prepare opens this rank's listeners, unless there is an error already. A
// failure travels in the entry, so that ranks that come later hear of it too.
func (r *round) prepare(err error) *entry {
	e := &entry{Rank: r.Rank, Size: r.Size}
	if err == nil {
		e.Card, err = r.listen(r.site)
	}
	if err == nil {
		err = e.Card.check()
	}
	if err != nil {
		r.listenErr = err
		e.Card, e.Fault = Card{}, newFault(err, fmt.Sprintf("rank %d could not join: %v", r.Rank, err))
	}
	return e
}

func (r *round) acceptor(admit func(net.Conn, []byte)) *auth.Acceptor {
	return &auth.Acceptor{
		Credentials: r.site.Credentials,
		Hello:       r.site.Job[:],
		Log:         r.log,
		Admit:       func(s auth.Session) { admit(s.Conn, s.Hello) },
		Reject:      func(net.Addr, error) { r.dropped.Inc() },
	}
}

func (c Card) check() error {
	if len(c.Address) > MaxAddress || len(c.Profile) > MaxProfile {
		return newFault(errs.ErrTooLarge, fmt.Sprintf("an address of %d bytes and a handler table of %d exceed the limits of %d and %d",
			len(c.Address), len(c.Profile), MaxAddress, MaxProfile))
	}
	return nil
}
