package auth

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"
)

const (
	// maxPending limits the handshakes in progress on one Acceptor.
	maxPending       = 256
	handshakeTimeout = 30 * time.Second

	// A handshake is not dropped to make room until it is this old. The longer
	// time applies once the client has sent its greeting.
	silentGrace  = 20 * time.Millisecond
	greetedGrace = time.Second
)

var errCrowded = errors.New("dropped to make room for other connections")

// An Acceptor authenticates whatever connects to a listener. Handshakes run
// side by side and their number is bounded: when room or descriptors run out,
// the oldest is dropped, a silent one first.
type Acceptor struct {
	Credentials Credentials
	// Hello is sent to every client, unless Answer is set.
	Hello []byte
	// Answer, if set, makes the hello for a client from that client's own, which
	// has been authenticated. It may block until the context given to Serve ends: the
	// handshake's time limit does not interrupt it.
	Answer func(hello []byte) []byte
	// Admit owns each authenticated connection. It runs on a goroutine of its
	// own and may block until the context given to Serve ends.
	Admit func(Session)
	// TakesClients lets those who prove the clients' secret past their greeting.
	TakesClients bool
	// TakeOneWay, if set, is given each hello that comes from Credentials.OneWay.
	TakeOneWay func(hello []byte)
	// Reject, if set, is told why a connection was dropped. Only an error that
	// matches errs.ErrMismatch is known to come from a holder of the secret.
	Reject func(from net.Addr, err error)
	// Log, if set, is warned the first time that accepting fails.
	Log *slog.Logger

	warned  atomic.Bool
	dropped atomic.Uint64
	mu      sync.Mutex
	pending []*attempt // The oldest comes first.
}

// An attempt is a handshake in progress.
type attempt struct {
	began   time.Time
	greeted atomic.Bool
	cancel  context.CancelCauseFunc
}

// Dropped counts the connections that failed to authenticate.
func (a *Acceptor) Dropped() uint64 { return a.dropped.Load() }

// Serve accepts until ctx ends or l is closed. It closes l, and returns once
// every call of Admit and Reject has. It may serve several listeners at once.
func (a *Acceptor) Serve(ctx context.Context, l net.Listener) {
	var running sync.WaitGroup
	defer running.Wait()
	defer l.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() {
		<-ctx.Done()
		l.Close()
	})
	for ctx.Err() == nil {
		hasRoom := a.shrinkTo(maxPending - 1)
		if !hasRoom {
			time.Sleep(time.Millisecond)
			continue
		}
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// The process is out of descriptors or memory, which may not last.
			warned := a.warned.Swap(true)
			if a.Log != nil && !warned {
				a.Log.Warn("gex: cannot accept connections, so other ranks wait; if files are short, raise ulimit -n", "error", err)
			}
			a.shrinkTo(0)
			time.Sleep(5 * time.Millisecond)
			continue
		}
		ctx, cancel := context.WithCancelCause(ctx)
		at := &attempt{began: time.Now(), cancel: cancel}
		a.mu.Lock()
		a.pending = append(a.pending, at)
		a.mu.Unlock()
		running.Go(func() { a.authenticate(ctx, at, conn) })
	}
}

func (a *Acceptor) authenticate(ctx context.Context, at *attempt, raw net.Conn) {
	defer at.cancel(nil)
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	h := handshake{Credentials: a.Credentials, conn: raw, role: server, versions: spokenVersions,
		takesClients: a.TakesClients, hello: a.Hello, answer: a.Answer, onGreeted: func() { at.greeted.Store(true) }}
	session, err := h.run(ctx)
	cancel()
	a.mu.Lock()
	a.pending = slices.DeleteFunc(a.pending, func(p *attempt) bool { return p == at })
	a.mu.Unlock()
	switch {
	case session.oneWay:
		raw.Close()
		if a.TakeOneWay != nil {
			a.TakeOneWay(session.Hello)
		}
	case err == nil:
		a.Admit(session)
	case !errors.Is(err, context.Canceled):
		a.dropped.Inc()
		if a.Reject != nil {
			a.Reject(raw.RemoteAddr(), err)
		}
	}
}

// shrinkTo drops handshakes that are past their grace until at most limit are
// left, and reports whether it got there.
func (a *Acceptor) shrinkTo(limit int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(a.pending) > limit {
		i := slices.IndexFunc(a.pending, func(p *attempt) bool {
			return !p.greeted.Load() && time.Since(p.began) > silentGrace
		})
		if i < 0 {
			if time.Since(a.pending[0].began) < greetedGrace {
				return false
			}
			i = 0
		}
		a.pending[i].cancel(errCrowded)
		a.pending = slices.Delete(a.pending, i, i+1)
	}
	return true
}
