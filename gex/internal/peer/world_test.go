package peer

import (
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/fault"
	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/resume"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/outbuf"
	"github.com/activemsg/activemsg/poller"
	"github.com/activemsg/activemsg/xmit"
)

const (
	simWindow = 2 << 10
	simKept   = 4 * simWindow
)

// A world is two ranks' outboxes, streams, receivers and dispatchers, on one goroutine. It
// stands for their pollers, the mesh and the network, and takes one step at a time, at
// random. With the clock stopped by synctest, a seed repeats its trace.
type world struct {
	random  *rand.Rand
	ranks   [2]*simRank
	ends    []*end
	pending []func() // timers, and the next steps of handshakes
	trace   uint64

	pipeSize  int
	flakiness int // the percentage of a handshake's steps that fail
	reads     int // that have found bytes
	written   int // by rank 0, on all connections
	resetAt   int // the value of written at which a connection is reset, or -1
	forgotten bool
	bug       bug
}

// A bug is planted in the handshake.
type bug int

const (
	noBug       bug = iota
	skipsBytes      // the listener claims more than it tells its own stream
	losesAnEnd      // a handshake that is cut in half never ends
	forgetsSeen     // the dialler's stream is not told that bytes will be repeated
)

type simRank struct {
	*Set
	world     *world
	tasks     []func()
	receivers []*watch
	due       []*xmit.Outbox
	blocked   []*xmit.Outbox
	pass      poller.Pass
}

// shared is what the worlds of one test reuse.
type shared struct {
	buffers bytepool.Pool
	others  *outbuf.Pool
	pass    []byte
}

func newShared() *shared {
	return &shared{others: outbuf.NewPool(xmit.ControlBufferSize, 4), pass: make([]byte, 3*wire.MaxRecord)}
}

func newWorld(t *testing.T, sh *shared, seed uint64, lanes int, checksum bool) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), resetAt: -1}
	w.pipeSize = 64 << w.random.IntN(10)
	for rank := range w.ranks {
		r := &simRank{world: w, pass: poller.Pass{Buffer: sh.pass, MayRun: true}}
		base := dispatch.Config{
			Log:  slog.New(slog.DiscardHandler),
			Rank: rank, Context: t.Context(), Clock: cpu.NewClock(), Buffers: &sh.buffers, Progress: new(notify.List), Report: func(err error) { t.Error(err) },
			Limits: dispatch.Limits{Window: simWindow, BufferSize: 1 << 10, MaxPayload: 1 << 20, MaxOverflow: 1 << 20, LargeBudget: 1},
		}
		r.Set = NewSet(Config{
			Config: base, Directory: directory.New(2), Dispatcher: dispatch.New(base),
			Completions: completion.NewTable(completion.Config{Eased: func() {}}),
			Xmit: xmit.Env{
				Buffers: outbuf.NewPool(1<<10, 16), BufferSize: 1 << 10, BufferCount: 16, ControlBuffers: sh.others,
				Staging: &sh.buffers, Clock: base.Clock, Window: simWindow, Fragment: 2500, Scheduler: r,
			},
			Redial: r.redial, Short: func(int) bool { return false }, Unanswered: func(int) bool { return false },
			Beat: time.Second, Lost: func(int) {},
		})
		r.reader, r.leastKept = r, simKept
		r.after = func(_ time.Duration, f func()) { w.pending = append(w.pending, f) }
		r.Open(fault.Hooks{})
		r.Attach(1-rank, mesh.Connection{Streams: lanes, Transport: mesh.TCP, Checksum: checksum})
		r.runTasks()
		w.ranks[rank] = r
	}
	return w
}

func (r *simRank) peer() *Peer { return r.Get(1 - r.cfg.Rank) }

func (r *simRank) Do(f func()) bool {
	r.tasks = append(r.tasks, f)
	return true
}

func (r *simRank) Add(_ transport.Link, from poller.Receiver) poller.Watch {
	r.receivers = append(r.receivers, &watch{Receiver: from})
	return r.receivers[len(r.receivers)-1]
}

func (r *simRank) Schedule(o *xmit.Outbox, _ xmit.Mode) { r.due = append(r.due, o) }
func (r *simRank) Blocked(o *xmit.Outbox)               { r.blocked = append(r.blocked, o) }
func (r *simRank) Postpone()                            {}
func (r *simRank) AwaitCredit(bool)                     {}

func (r *simRank) runTasks() bool {
	tasks := r.tasks
	r.tasks = nil
	for _, f := range tasks {
		f()
	}
	return len(tasks) > 0
}

func (r *simRank) push() (progress bool) {
	due, blocked := r.due, r.blocked
	r.due, r.blocked = nil, nil
	for _, o := range due {
		o.Push(xmit.ByReader)
	}
	for _, o := range blocked {
		pushed, last := o.Retry(false)
		if progress = progress || pushed; !last {
			r.blocked = append(r.blocked, o)
		}
	}
	return progress || len(due) > 0
}

func (r *simRank) read() (progress bool) {
	reads := r.world.reads
	for _, w := range r.receivers {
		r.pass.Messages = 0
		progress = !w.removed && w.Read(&r.pass) || progress
		if work := r.pass.Work; work != nil {
			r.pass.Work = nil
			work.Run(cpu.Goroutine())
		}
	}
	return progress || r.world.reads > reads
}

var errReset = errors.New("connection reset")

// redial is the mesh's handshake. Anything may happen between its steps, and each may fail.
func (r *simRank) redial(to, lane int, mine resume.Position, done func(error)) {
	w, listener, from := r.world, r.world.ranks[to], r.cfg.Rank
	near, far := &end{world: w, rank: from}, &end{world: w, rank: to}
	near.other, far.other = far, near
	step := func(next func() error) {
		w.pending = append(w.pending, func() {
			err := errReset
			if w.random.IntN(100) >= w.flakiness {
				err = next()
			}
			if err != nil && (w.bug != losesAnEnd || !far.offered) {
				near.Close()
				done(err)
			}
		})
	}
	step(func() error {
		theirs := listener.Position(from, lane)
		step(func() error {
			if listener.peer().Down() != nil {
				return errs.ErrExpelled
			}
			if err := listener.CheckOffset(from, lane, mine.Received); err != nil {
				return err
			}
			w.ends, far.offered = append(w.ends, near, far), true
			listener.Offer(from, lane, resume.Connection{Link: far, Mine: theirs, Theirs: mine})
			step(func() error {
				if w.bug == skipsBytes && r.CheckOffset(to, lane, theirs.Received+8) == nil {
					theirs.Received += 8
				} else if w.bug == forgetsSeen {
					mine.Received = r.Position(to, lane).Received
				}
				if err := r.CheckOffset(to, lane, theirs.Received); err != nil {
					return err
				}
				r.Offer(to, lane, resume.Connection{Link: near, Mine: mine, Theirs: theirs, Dialled: true})
				done(nil)
				return nil
			})
			return nil
		})
		return nil
	})
}

// end is one end of a connection.
type end struct {
	transport.Link
	world             *world
	rank              int
	other             *end
	inFlight, arrived []byte // towards this end
	err               error  // follows what has arrived
	closed, severed   bool
	offered           bool
}

func (e *end) Read(p []byte) (int, error) {
	if len(e.arrived) == 0 {
		return 0, e.err
	}
	n := copy(p, e.arrived)
	e.arrived = e.arrived[n:]
	e.world.reads++
	return n, nil
}

func (e *end) room() int {
	if e.err != nil {
		return 0
	}
	return e.world.pipeSize - len(e.other.inFlight) - len(e.other.arrived)
}

func (e *end) Write(pieces [][]byte, _ transport.Attention) (int, error) {
	w, all := e.world, slices.Concat(pieces...)
	all = all[:min(len(all), e.room())]
	e.other.inFlight = append(e.other.inFlight, all...)
	if e.rank == 0 {
		if lost := w.written + len(all) - w.resetAt; w.resetAt >= w.written && lost > 0 {
			e.other.arrive(len(e.other.inFlight) - lost)
			e.sever(true, true)
		}
		w.written += len(all)
	}
	return len(all), nil
}

func (e *end) Room(bool) bool { return e.room() > 0 }
func (e *end) CloseRead()     {}
func (e *end) CloseWrite()    { e.closed = true }

func (e *end) Close() error {
	e.closed = true
	return nil
}

func (e *end) arrive(n int) {
	e.arrived, e.inFlight = append(e.arrived, e.inFlight[:n]...), e.inFlight[n:]
}

// carry moves some bytes to the end, or else the news that the other has closed.
func (e *end) carry() (progress bool) {
	switch {
	case e.severed || e.closed || e.err != nil:
		return false
	case len(e.inFlight) > 0:
		e.arrive(min(len(e.inFlight), 1+e.world.random.IntN(4<<e.world.random.IntN(14))))
	case e.other.closed:
		e.err = io.EOF
	default:
		return false
	}
	return true
}

// sever loses all that is in flight. Each end may be told, or be left to its heartbeats.
func (e *end) sever(tell, tellOther bool) {
	e.severed, e.other.severed = true, true
	if tell {
		e.err = errReset
	}
	if tellOther {
		e.other.err = errReset
	}
	e.world.forgotten = e.world.forgotten || !tell || !tellOther
}

// step takes one of the steps that can be taken, and says whether there was one.
func (w *world) step() bool {
	const kinds = 8
	for i, first := 0, w.random.IntN(kinds); i < kinds; i++ {
		if kind := (first + i) % kinds; w.try(kind) {
			w.trace = w.trace*31 + uint64(kind)
			return true
		}
	}
	return false
}

func (w *world) try(kind int) (progress bool) {
	switch r := w.ranks[kind%2]; kind {
	case 0, 1:
		return r.runTasks()
	case 2, 3:
		return r.push()
	case 4, 5:
		return r.read()
	case 6:
		w.ends = slices.DeleteFunc(w.ends, func(e *end) bool { return e.closed })
		for _, e := range w.ends {
			progress = e.carry() || progress
		}
		return progress
	}
	if len(w.pending) == 0 {
		return false
	}
	i := w.random.IntN(len(w.pending))
	f := w.pending[i]
	w.pending = slices.Delete(w.pending, i, i+1)
	f()
	return true
}

func (r *simRank) beat() {
	r.Ping()
	r.Beat()
}
