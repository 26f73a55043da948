package transport

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/auth"
)

func init() { kinds["TLS"] = securePair }

// single is a listener that yields one connection, and then waits to be closed.
type single struct {
	net.Listener
	conns  chan net.Conn
	closed <-chan struct{}
}

func (l single) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (single) Close() error { return nil }

// securePair uses the real handshake, whose sessions must need no pump.
func securePair(t *testing.T, a, b net.Conn) [2]Link {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	credentials := auth.Credentials{Secret: []byte("a secret for this test"), TLS: true}
	l, admitted := single{conns: make(chan net.Conn, 1), closed: ctx.Done()}, make(chan net.Conn, 1)
	l.conns <- b
	acceptor := auth.Acceptor{Credentials: credentials, Admit: func(s auth.Session) { admitted <- s.Conn }}
	go acceptor.Serve(ctx, l)
	client, _, err := credentials.Client(ctx, a, nil)
	require.NoError(t, err)
	links := [2]Link{NewSocket(client), NewSocket(<-admitted)}
	for _, link := range links {
		require.IsType(t, new(secure), link)
	}
	return links
}

// A resumed stream could not go on from a byte that its writer does not know to have sent.
func TestATLSPeerNeverHasMoreThanWasCounted(t *testing.T) {
	a, b := connected(t)
	links := securePair(t, a, b)
	writer, reader := links[0], links[1]
	watched(t, writer)
	set := watched(t, reader)
	stream := make([]byte, 48<<20)
	for i := range stream {
		stream[i] = byte(i % 251)
	}
	written, read, cuts := 0, 0, 0
	for buf := make([]byte, 100_000); read < len(stream); {
		if rest := stream[written:]; len(rest) > 0 {
			n, err := writer.Write([][]byte{nil, rest[:1], rest[1:]}, Urgent)
			require.NoError(t, err)
			written, cuts = written+n, cuts+1
		}
		set.Park()
		for len(set.Poll(nil)) > 0 {
			n, err := reader.Read(buf)
			require.NoError(t, err)
			require.LessOrEqual(t, read+n, written)
			require.Equal(t, stream[read:read+n], buf[:n])
			read += n
		}
	}
	require.Greater(t, cuts, 1, "the socket was never full")
}
