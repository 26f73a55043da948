package bootstrap

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/reach"
	"github.com/activemsg/activemsg/internal/testport"
)

func TestBind(t *testing.T) {
	for _, c := range []struct {
		o    Options
		s    scope
		used string
		want string // This is what it listens on, and then what it advertises.
	}{
		{Options{}, oneNetwork, "10.0.0.5", "10.0.0.5 0, [10.0.0.5] 0"},
		{Options{}, anyNetwork, "10.0.0.5", "0.0.0.0 0, [10.0.0.5] 0"},
		{Options{Listen: " :7-9\r\n"}, oneNetwork, "10.0.0.5", "0.0.0.0 7-9, [10.0.0.5] 0"},
		{Options{Listen: ":7-9"}, oneNetwork, "127.0.0.1", "127.0.0.1 7-9, [127.0.0.1] 0"},
		{Options{Listen: "10.1.0.5:7"}, anyNetwork, "10.0.0.5", "10.1.0.5 7, [] 0"},
		{Options{Listen: "localhost:7"}, anyNetwork, "10.0.0.5", "127.0.0.1 7, [] 0"},
		{Options{Listen: ":7", Interface: "127.0.0.1"}, anyNetwork, "10.0.0.5", "127.0.0.1 7, [127.0.0.1] 0"},
		{Options{Advertise: "\tnode:8 "}, oneNetwork, "10.0.0.5", "0.0.0.0 8, [node] 8"},
		{Options{Listen: "10.1.0.5:7", Advertise: "node:8"}, oneNetwork, "10.0.0.5", "10.1.0.5 7, [node] 8"},
		{Options{Listen: ":7-9", Advertise: "node"}, oneHost, "127.0.0.1", "invalid IP 7-9, [] 0"},
	} {
		j, err := detect(c.o, noEnv)
		require.NoError(t, err)
		b, err := (&round{Job: j}).bind(t.Context(), c.s, []netip.Addr{netip.MustParseAddr(c.used)})
		require.NoError(t, err)
		assert.Equal(t, c.want, fmt.Sprintf("%v %v, %v %d", b.IP, b.Ports, b.Hosts[:min(len(b.Hosts), 1)], b.Port), "%+v", c.o)
	}
}

func TestBadListenOrAdvertise(t *testing.T) {
	for env, want := range map[string]string{
		"GEX_LISTEN=7001":                      `GEX_LISTEN is "7001": want [HOST]:PORT[-PORT]`,
		"GEX_LISTEN=:9-7":                      "the lower port first",
		"GEX_ADVERTISE=0.0.0.0":                `GEX_ADVERTISE is "0.0.0.0": want the HOST[:PORT] that other ranks dial`,
		"GEX_LISTEN=:7-9 GEX_ADVERTISE=node:7": "listen on one port, or advertise only the host",
	} {
		_, err := detect(Options{}, envOf(env))
		assert.ErrorIs(t, err, errs.ErrConfig, env)
		assert.ErrorContains(t, err, want, env)
	}
	_, err := detect(Options{Listen: "x"}, envOf("GEX_LISTEN=:7"))
	assert.ErrorContains(t, err, `Config.Listen is "x"`)
}

func TestMasterAddrInBrackets(t *testing.T) {
	addr := testport.ReserveOn(t, "::1")
	var jobs []*Job
	for rank, host := range []string{"[::1]", "::1"} {
		j, err := detect(Options{}, envOf(fmt.Sprintf("RANK=%d WORLD_SIZE=2 MASTER_ADDR=%s GEX_ADDR=%s GEX_SECRET=s", rank, host, addr[len("[::1]"):])))
		require.NoError(t, err)
		assert.Equal(t, addr, j.addr)
		jobs = append(jobs, j)
	}
	requireJoined(t, joinAll(t.Context(), jobs, nil))
}

func TestRankZeroTakesLinksOnTheJobsPort(t *testing.T) {
	o := localOptions(t, 2)
	o.Addr = testport.Reserve(t)
	_, port, _ := net.SplitHostPort(o.Addr)
	o.Listen = ":" + port
	join := func(ctx context.Context, j *Job) error {
		_, err := j.Join(ctx, func(s Site) (Card, error) {
			l, err := s.Binding.Listen(0)
			if err == nil {
				l.Close()
			}
			return Card{}, err
		})
		return err
	}
	both := func(other Options) (failures [2]error) {
		var ranks sync.WaitGroup
		for rank, j := range []*Job{newJob(t, o, 0), newJob(t, other, 1)} {
			ranks.Go(func() { failures[rank] = join(t.Context(), j) })
		}
		ranks.Wait()
		return failures
	}
	for _, err := range both(o) {
		assert.ErrorIs(t, err, errs.ErrConfig)
		assert.ErrorContains(t, err, "rank 1 could not join: bad setting: no port of "+port+" is free: GEX_LISTEN needs one for each rank")
	}
	other := o
	other.Listen = ""
	assert.Equal(t, [2]error{}, both(other))
}

func TestWrongSecretIsFinalBesideAClosedAddress(t *testing.T) {
	const closed = "127.0.0.1:1"
	o := localOptions(t, 2)
	o.Addr = testport.Reserve(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	leader := start(ctx, newJob(t, o, 0), nil)
	defer leader()
	defer cancel()
	o.Secret = []byte("another")
	j := newJob(t, o, 1)
	r := &round{Job: j, site: Site{Credentials: j.credentials}}
	_, err := r.reach(ctx, []string{o.Addr, closed})
	assert.ErrorIs(t, err, errs.ErrAuth)

	addrs, answers := []string{closed, o.Addr}, reach.Answers{{Target: closed, Err: syscall.ECONNREFUSED, Absent: true}, {Target: o.Addr, Err: errs.ErrAuth}}
	assert.NoError(t, r.finalAnswer(answers, addrs), "rank 0 may yet come to GEX_ADDR")
	j.carrier = channelBootstrap{}
	assert.ErrorIs(t, r.finalAnswer(answers, addrs), errs.ErrAuth)
}

func TestRankTakesNoSeatBelowAnotherRelay(t *testing.T) {
	j := newJob(t, localOptions(t, 9), 5)
	r := &round{Job: j, site: Site{Credentials: j.credentials}}
	n := r.newNode()
	own := r.relay(t.Context(), n, oneNetwork)
	defer n.decide(nil)
	if conn := r.attach(t.Context(), seat{Parent: 1, Relay: own}); conn != nil {
		conn.Close()
		t.Error("the rank would wait for a verdict from itself")
	}
}

func TestLoopbackInAnInvitationIsNamed(t *testing.T) {
	j := newJob(t, localOptions(t, 2), 1)
	j.carrier = channelBootstrap{}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := (&round{Job: j}).reach(ctx, []string{"127.0.0.1:1"})
	assert.Regexp(t, "loopback.* GEX_LISTEN, GEX_ADVERTISE or GEX_INTERFACE", err)
}
