package auth

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/activemsg/activemsg/internal/errs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var plain = Credentials{Secret: []byte("one secret")}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func dial(t *testing.T, l net.Listener) net.Conn {
	c, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func pair(t *testing.T) (dialled, accepted net.Conn) {
	l := listen(t)
	dialled = dial(t, l)
	accepted, err := l.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { accepted.Close() })
	return dialled, accepted
}

func ownTLS(t *testing.T, key string) *tls.Config {
	config, err := deriveTLS([][]byte{[]byte(key)})
	require.NoError(t, err)
	return config
}

func TestHandshake(t *testing.T) {
	secret, other := plain.Secret, []byte("another")
	derived := Credentials{Secret: secret, TLS: true}
	own := Credentials{Secret: secret, TLSConfig: ownTLS(t, "certificate")}
	for name, c := range map[string]struct {
		client, server Credentials
		newer          uint16
		want           error
	}{
		"plain":                 {client: plain, server: plain},
		"derived TLS":           {client: derived, server: derived},
		"own TLS":               {client: own, server: own},
		"wrong secret":          {client: Credentials{Secret: other}, server: plain, want: errs.ErrAuth},
		"wrong secret, TLS":     {client: Credentials{Secret: other, TLS: true}, server: derived, want: errs.ErrAuth},
		"wrong secret, own TLS": {client: Credentials{Secret: other, TLSConfig: own.TLSConfig}, server: own, want: errs.ErrAuth},
		"untrusted certificate": {client: derived, server: own, want: errs.ErrAuth},
		"TLS on one end":        {client: plain, server: derived, want: errs.ErrMismatch},
		"other version":         {client: plain, server: plain, newer: 1, want: errs.ErrMismatch},
		"unproved version":      {client: Credentials{Secret: other}, server: plain, newer: 1, want: errs.ErrAuth},
		"no secret":             {want: errs.ErrConfig},
	} {
		t.Run(name, func(t *testing.T) {
			dialled, accepted := pair(t)
			var wg sync.WaitGroup
			defer wg.Wait()
			wg.Go(func() {
				h := handshake{Credentials: c.server, conn: accepted, role: server, hello: []byte("server"),
					versions: versionRange{WireVersion + c.newer, WireVersion + c.newer}}
				session, err := h.run(t.Context())
				if assert.ErrorIs(t, err, c.want) && err == nil {
					assert.Equal(t, "client", string(session.Hello))
					_, _ = session.Conn.Write([]byte("next"))
					session.Conn.Close()
				}
			})
			conn, hello, err := c.client.Client(t.Context(), dialled, []byte("client"))
			require.ErrorIs(t, err, c.want)
			if err == nil {
				assert.Equal(t, "server", string(hello))
				rest, _ := io.ReadAll(conn)
				assert.Equal(t, "next", string(rest))
				assert.Equal(t, c.client.TLS || c.client.TLSConfig != nil, conn != dialled)
			}
		})
	}
}

func TestContextEndsHandshake(t *testing.T) {
	dialled, _ := pair(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, _, err := plain.Client(ctx, dialled, nil)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.False(t, Final(err))
}

// exhausted is a listener whose process starts out of descriptors.
type exhausted struct {
	net.Listener
	failures int
}

func (l *exhausted) Accept() (net.Conn, error) {
	l.failures--
	if l.failures >= 0 {
		return nil, syscall.EMFILE
	}
	return l.Listener.Accept()
}

func TestStrangersDoNotKeepRanksOut(t *testing.T) {
	l := listen(t)
	admitted := make(chan string, 1)
	a := &Acceptor{Credentials: plain, Admit: func(s Session) {
		conn, hello := s.Conn, s.Hello
		conn.Close()
		admitted <- string(hello)
	}}
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() { a.Serve(t.Context(), &exhausted{l, 3}) })

	_, err := dial(t, l).Write([]byte("GET / HTTP/1.0\r\n\r\n"))
	require.NoError(t, err)
	const extra = 50
	for range maxPending + extra {
		dial(t, l)
	}
	for {
		_, _, err := plain.Client(t.Context(), dial(t, l), []byte("rank"))
		if err == nil {
			break
		}
		require.False(t, Final(err), err)
	}
	assert.Equal(t, "rank", <-admitted)
	assert.Eventually(t, func() bool { return a.Dropped() > extra }, 10*time.Second, time.Millisecond)
}

// script is a connection that delivers fixed bytes and discards what it is sent.
type script struct {
	net.Conn
	in io.Reader
}

func (s script) Read(p []byte) (int, error) { return s.in.Read(p) }
func (script) Write(p []byte) (int, error)  { return len(p), nil }
func (script) Close() error                 { return nil }

func FuzzHandshake(f *testing.F) {
	greeting := magic + "\x02\x00\x00\x02\x00" + string(make([]byte, 30))
	f.Add([]byte(greeting+string(make([]byte, 36))), false)
	f.Add([]byte(greeting+"\xff\xff\xff\x7f"), false)
	f.Add([]byte(magic+"\x01\x00\x01"+string(make([]byte, 64))), true)
	f.Add([]byte(magic+"\x02\x00\x01\x03\x00"+string(make([]byte, 64))), true)
	f.Add(Credentials{Secret: []byte("another")}.OneWay([]byte("hello")), false)
	f.Fuzz(func(t *testing.T, input []byte, encrypt bool) {
		c := Credentials{Secret: plain.Secret, TLS: encrypt}
		for _, r := range []role{client, server} {
			h := handshake{Credentials: c, conn: script{in: bytes.NewReader(input)}, role: r, versions: spokenVersions}
			_, err := h.run(context.Background())
			require.Error(t, err)
			require.NotErrorIs(t, err, errs.ErrMismatch)
		}
	})
}
