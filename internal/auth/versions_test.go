package auth

import (
	"fmt"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/errs"
)

func TestRangesOfVersions(t *testing.T) {
	for _, c := range []struct {
		a, b versionRange
		want int // It is 0 if the ranges have nothing in common.
	}{
		{spokenVersions, spokenVersions, WireVersion},
		{versionRange{2, 2}, versionRange{2, 3}, 2},
		{versionRange{2, 4}, versionRange{3, 5}, 4},
		{versionRange{2, 300}, versionRange{3, 4}, 4},
		{versionRange{2, 3}, versionRange{3, 4}, 3},
		{versionRange{2, 2}, versionRange{3, 4}, 0},
		{versionRange{2, 3}, versionRange{5, 5}, 0},
		{versionRange{2, 5}, versionRange{4, 3}, 0},
	} {
		for _, ranges := range [][2]versionRange{{c.a, c.b}, {c.b, c.a}} {
			t.Run(fmt.Sprint(ranges), func(t *testing.T) {
				dialled, accepted := pair(t)
				var both sync.WaitGroup
				for r, conn := range map[role]net.Conn{client: dialled, server: accepted} {
					both.Go(func() {
						h := handshake{Credentials: plain, conn: conn, role: r, versions: ranges[r]}
						session, err := h.run(t.Context())
						assert.Equal(t, c.want, session.Version)
						if c.want != 0 {
							assert.NoError(t, err)
							return
						}
						assert.ErrorIs(t, err, errs.ErrMismatch)
						assert.ErrorContains(t, err, fmt.Sprintf("wire %v here, %v at the other end", ranges[r], ranges[r.other()]))
					})
				}
				both.Wait()
			})
		}
	}
}

// meetVersion1 runs version 1 in the given role against this build.
func meetVersion1(t *testing.T, oldRole role, old, current Credentials) (oldErr, currentErr error) {
	var conns [2]net.Conn
	conns[client], conns[server] = pair(t)
	var wg sync.WaitGroup
	wg.Go(func() {
		h := v1Handshake{Credentials: old, conn: conns[oldRole], role: oldRole}
		_, oldErr = h.exchange([]byte("old"))
	})
	h := handshake{Credentials: current, conn: conns[oldRole.other()], role: oldRole.other(), versions: spokenVersions,
		hello: []byte("new"), answer: func([]byte) []byte { return []byte("answer") }}
	_, currentErr = h.run(t.Context())
	wg.Wait()
	return oldErr, currentErr
}

func TestVersion1IsToldWhyItIsRefused(t *testing.T) {
	for name, oldRole := range map[string]role{"old client": client, "old server": server} {
		t.Run(name, func(t *testing.T) {
			encrypted := Credentials{Secret: plain.Secret, TLS: true}
			for _, c := range [][2]Credentials{{plain, plain}, {encrypted, encrypted}, {plain, encrypted}} {
				oldErr, currentErr := meetVersion1(t, oldRole, c[0], c[1])
				require.ErrorIs(t, oldErr, errs.ErrMismatch)
				assert.ErrorContains(t, oldErr, "wire version 1 here, 2 at the other end; build every rank with the same gex")
				require.ErrorIs(t, currentErr, errs.ErrMismatch)
				assert.ErrorContains(t, currentErr, "wire version 2 here, version 1 at the other end; upgrade the older end")
			}
			oldErr, currentErr := meetVersion1(t, oldRole, Credentials{Secret: []byte("another")}, plain)
			assert.ErrorIs(t, oldErr, errs.ErrAuth)
			assert.ErrorIs(t, currentErr, errs.ErrAuth)
		})
	}
}

// lowered is a connection on which the highest version is changed in transit.
type lowered struct {
	net.Conn
	greeted bool
}

func (c *lowered) Write(p []byte) (int, error) {
	if c.greeted {
		return c.Conn.Write(p)
	}
	c.greeted = true
	g := greeting(p)
	g[highestAt]--
	return c.Conn.Write(g[:])
}

func TestHighestVersionIsUnderTheMAC(t *testing.T) {
	dialled, accepted := pair(t)
	var both sync.WaitGroup
	for r, conn := range map[role]net.Conn{client: &lowered{Conn: dialled}, server: accepted} {
		both.Go(func() {
			h := handshake{Credentials: plain, conn: conn, role: r, versions: versionRange{2, 3}}
			_, err := h.run(t.Context())
			assert.ErrorIs(t, err, errs.ErrAuth)
		})
	}
	both.Wait()
}

func TestAcceptorAnswersAndBothEndsLearnTheVersion(t *testing.T) {
	l := listen(t)
	admitted := make(chan Session, 1)
	a := &Acceptor{
		Credentials: plain,
		Answer:      func(hello []byte) []byte { return append([]byte("to "), hello...) },
		Admit:       func(s Session) { admitted <- s },
	}
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() { a.Serve(t.Context(), l) })

	ours, err := plain.ClientSession(t.Context(), dial(t, l), []byte("rank"))
	require.NoError(t, err)
	theirs := <-admitted
	defer theirs.Conn.Close()
	assert.Equal(t, []string{"to rank", "rank"}, []string{string(ours.Hello), string(theirs.Hello)})
	assert.Equal(t, []int{WireVersion, WireVersion}, []int{ours.Version, theirs.Version})
}
