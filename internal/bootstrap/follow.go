package bootstrap

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"time"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/errs"
)

const (
	dialTimeout = 3 * time.Second // before the next address is tried
	maxBackoff  = 250 * time.Millisecond
)

// follow is Join on every rank but 0.
func (r *round) follow(ctx context.Context) (*Directory, error) {
	addrs, err := r.locate(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := r.reach(ctx, addrs)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	n := r.newNode()
	defer n.expireAfterGrace(ctx, conn)()

	e := r.prepare(r.chooseIP(ipOf(conn.LocalAddr())))
	if e.Fault == nil && r.Size > r.fanout+1 {
		e.Relay = r.relay(ctx, n, conn.LocalAddr().Network())
	}
	verdict := r.await(ctx, n, conn, e)
	var encoded []byte
	if e.Relay != "" {
		encoded = verdict.encode()
	}
	conn.Close() // rank 0 need not wait for our children
	n.decide(encoded)
	return verdict.outcome(r.Size)
}

// reach dials until rank 0 answers, resolving its name anew each time.
func (r *round) reach(ctx context.Context, addrs []string) (net.Conn, error) {
	var last error
	for backoff := time.Millisecond; ; backoff = min(2*backoff, maxBackoff) {
		for _, addr := range slices.Clone(addrs) {
			conn, job, err := r.dial(ctx, addr)
			if err == nil {
				r.site.Job = job
				return conn, nil
			}
			if last == nil || ctx.Err() == nil {
				last = err
			}
			if auth.Final(err) {
				addrs = slices.DeleteFunc(addrs, func(a string) bool { return a == addr })
				if len(addrs) == 0 {
					return nil, fmt.Errorf("rank %d cannot join rank 0 at %s: %w", r.Rank, addr, err)
				}
			}
		}
		select {
		case <-time.After(backoff/2 + rand.N(backoff/2)):
		case <-ctx.Done():
			return nil, fmt.Errorf("rank 0 never came, or rank %d cannot reach it (%w): %w", r.Rank, last, ctx.Err())
		}
	}
}

// dial returns an authenticated connection and the id of the job behind it.
func (r *round) dial(ctx context.Context, addr string) (_ net.Conn, job [16]byte, _ error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network(addr), addr)
	if err != nil {
		return nil, job, err
	}
	conn, hello, err := r.site.Credentials.Client(ctx, conn, binary.LittleEndian.AppendUint32(nil, uint32(r.Rank)))
	if err == nil && len(hello) != len(job) {
		conn.Close()
		err = auth.ErrStranger
	}
	if errors.Is(err, auth.ErrStranger) {
		err = fmt.Errorf("%w: %w: is the port taken by another program?", errs.ErrConfig, err)
	}
	if err != nil {
		return nil, job, err
	}
	return conn, [16]byte(hello), nil
}

// relay starts to accept children and returns where. A rank that cannot listen
// just gets none.
func (r *round) relay(ctx context.Context, n *node, network string) string {
	addr := net.JoinHostPort(r.site.IP.String(), "0")
	if network == "unix" {
		addr = abstractName()
	}
	l, err := net.Listen(network, addr)
	if err != nil {
		return ""
	}
	n.serve(r.acceptor(func(conn net.Conn, hello []byte) {
		if len(hello) != 4 {
			conn.Close()
			return
		}
		_ = message{Seat: &seat{}}.write(conn)
		seated := false
		left := n.attend(ctx, conn, func(m message) *message {
			seated = true
			if m.Fault != nil {
				n.report(m.Fault)
			}
			return nil
		})
		if left && seated {
			n.report(departure(int(binary.LittleEndian.Uint32(hello))))
		}
	}), l)
	return l.Addr().String()
}

// await hands e to rank 0, takes the seat that it is given, and returns the verdict.
func (r *round) await(ctx context.Context, n *node, conn net.Conn, e *entry) message {
	// After a failed write the verdict may still be there to read.
	_ = message{Entry: e}.write(conn)
	m := r.receive(ctx, conn, 0)
	if m.Seat == nil {
		return m
	}
	place := *m.Seat
	parent := r.attach(ctx, place)
	if parent == nil {
		place = seat{}
	}
	_ = message{Seated: &place}.write(conn)
	if parent != nil {
		conn.Close()
		conn = parent
		defer conn.Close()
		defer n.expireAfterGrace(ctx, conn)()
	}

	verdict := make(chan message, 1)
	go func() { verdict <- r.receive(ctx, conn, place.Parent) }()
	for done := ctx.Done(); ; {
		select {
		case m := <-verdict:
			return m
		case f := <-n.faults:
			_ = message{Fault: f}.write(conn)
		case <-done:
			done = nil
			n.report(withdrawal(ctx, r.Rank))
		}
	}
}

// attach returns a connection on which the parent will send the verdict, or
// nil if this rank has to stay with rank 0.
func (r *round) attach(ctx context.Context, place seat) net.Conn {
	if place.Parent == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, job, err := r.dial(ctx, place.Relay)
	if err != nil {
		return nil
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	m, err := readMessage(conn, maxUpward)
	if !stop() || err != nil || m.Seat == nil || !bytes.Equal(job[:], r.site.Job[:]) ||
		(message{Seated: &place}).write(conn) != nil {
		conn.Close()
		return nil
	}
	return conn
}

// receive reads a message from the parent or rank 0. If it cannot, it returns a
// verdict of failure that says why.
func (r *round) receive(ctx context.Context, conn net.Conn, from int) message {
	m, err := readMessage(conn, maxDownward)
	switch {
	case err == nil:
		return m
	case errors.Is(err, os.ErrDeadlineExceeded):
		return message{Fault: newFault(ctx.Err(), fmt.Sprintf("%v; rank 0 does not answer", withdrawal(ctx, r.Rank)))}
	case errors.Is(err, errs.ErrCorrupt):
		return message{Fault: newFault(err, fmt.Sprintf("from rank %d: %v", from, err))}
	}
	r.Lost(from)
	return message{Fault: departure(from)}
}
