package bootstrap

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/errs"
)

// A node is one rank's part in the tree: it passes its children's faults up
// and the verdict down.
type node struct {
	grace  time.Duration
	faults chan *fault // holds the first fault from below

	stop    context.CancelFunc
	closer  net.Listener
	serving sync.WaitGroup

	decided chan struct{}
	verdict []byte // encoded; set before decided is closed
}

func (r *round) newNode() *node {
	return &node{grace: r.grace, faults: make(chan *fault, 1), decided: make(chan struct{})}
}

// serve accepts connections on l until the verdict.
func (n *node) serve(a *auth.Acceptor, l net.Listener) {
	ctx, stop := context.WithCancel(context.Background())
	n.stop, n.closer = stop, l
	n.serving.Go(func() { a.Serve(ctx, l) })
}

func (n *node) report(f *fault) {
	select {
	case n.faults <- f:
	default:
	}
}

// decide sends the verdict to every connection and waits for them to end. The
// listener closes first, or a rank that joins again at once could reach it.
func (n *node) decide(verdict []byte) {
	if n.closer != nil {
		n.closer.Close()
		n.stop()
	}
	n.verdict = verdict
	close(n.decided)
	n.serving.Wait()
}

// attend talks with the rank on conn until the verdict is out or it hangs up.
// Each of its messages goes to handle, which may return a reply. It reports
// whether the rank hung up before the verdict.
func (n *node) attend(ctx context.Context, conn net.Conn, handle func(message) *message) (left bool) {
	defer n.expireAfterGrace(ctx, conn)()
	inbox := make(chan message)
	go func() {
		defer close(inbox)
		for {
			m, err := readMessage(conn, maxUpward)
			if err != nil {
				return
			}
			inbox <- m
		}
	}()
	defer func() {
		// Closing with bytes unread would reset the connection, and could
		// destroy the verdict on its way.
		_ = conn.SetReadDeadline(time.Now().Add(n.grace))
		for range inbox {
		}
		conn.Close()
	}()
	for {
		select {
		case m, open := <-inbox:
			if !open {
				return true
			}
			if reply := handle(m); reply != nil {
				_ = reply.write(conn) // a broken connection shows on the reading side
			}
		case <-n.decided:
			_, _ = conn.Write(n.verdict)
			return false
		}
	}
}

// expireAfterGrace makes conn's reads and writes fail a little after ctx ends.
func (n *node) expireAfterGrace(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now().Add(n.grace)) })
}

func departure(rank int) *fault {
	return newFault(errs.ErrDeparted, fmt.Sprintf("rank %d left while the job was joining", rank))
}

func withdrawal(ctx context.Context, rank int) *fault {
	return newFault(ctx.Err(), fmt.Sprintf("rank %d stopped waiting for the job to join (%v)", rank, context.Cause(ctx)))
}
