//go:build cluster && linux

package cluster

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
)

// watch calls every rank at each SIGUSR1, and ends with the first failure of a peer.
func watch(ctx context.Context) error {
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	rt, err := gex.New(gex.Config{})
	if err != nil {
		return err
	}
	echo := gex.HandleCall(rt, "echo", func(context.Context, gex.Message[int32]) (int32, []byte, error) { return 0, nil, nil })
	if err := rt.Join(ctx); err != nil {
		return err
	}
	go func() {
		for ; ; <-asked {
			for to := range rt.Size() {
				if _, _, err := echo.Call(ctx, to, 0, nil); err != nil {
					return
				}
			}
			fmt.Println("talking")
		}
	}()
	for down := range rt.PeerDown(ctx) {
		return fmt.Errorf("lost rank %d: %w", down.Rank, down.Err)
	}
	return ctx.Err()
}

var logLine = regexp.MustCompile(`^\d{4}/`)

// expect skips the log's lines, and requires text in the next one.
func (p *process) expect(t *testing.T, text string) {
	t.Helper()
	for {
		line, err := p.output.ReadString('\n')
		require.NoError(t, err, "before %q", text)
		if !logLine.MatchString(line) {
			require.Contains(t, line, text)
			return
		}
	}
}

// requireTalking has ranks that watch call each other.
func requireTalking(t *testing.T, ranks []*process) {
	t.Helper()
	for _, p := range ranks {
		if p.talked {
			require.NoError(t, p.cmd.Process.Signal(syscall.SIGUSR1))
		}
		p.expect(t, "talking")
		p.talked = true
	}
}

func requireKillNoticed(t *testing.T, victim, observer *process) {
	t.Helper()
	require.NoError(t, victim.cmd.Process.Kill())
	killed := time.Now()
	observer.expect(t, "its process has exited")
	assert.Less(t, time.Since(killed), time.Second)
}

func requireAllExchanged(t *testing.T, ranks []*process, perHost int) {
	t.Helper()
	all := ""
	for number, p := range ranks {
		out, err := p.finish()
		assert.NoError(t, err, "rank %d: %s", number, out)
		all += out
	}
	requireExchanged(t, all, len(ranks), perHost)
}

func (h *host) startRank(number int, scene string, env ...string) *process {
	return start(h.t, h.command(append(slices.Clip(env), fmt.Sprint("GEX_RANK=", number)), h.withFiles(rank(nil, scene))...))
}

func (h *host) nft(rules string) {
	need(h.t, "nft", "nftables")
	h.run(nil, "nft", rules)
}

// filter sets the rules for the packets that come to the host.
func (h *host) filter(rules string) {
	h.nft("flush ruleset; table inet filter { chain input { type filter hook input priority 0; " + rules + "; }; }")
}

// resetConnections resets those on the first network. ss takes long enough to meet the
// connections that replace them, and to destroy even the TIME-WAIT state of one that has closed.
func (h *host) resetConnections() {
	h.t.Helper()
	require.Contains(h.t, h.run(nil, "ss", "-KHtn", "state", "established", "src", h.ip4), h.ip4)
}

// awaitVisit waits until two hosts have each dialled the other on a network. One connection
// then carries the link, and the other has been closed.
func awaitVisit(a, b *host, network string) {
	a.t.Helper()
	awaitClosed(a, b, "dst "+network)
}

// awaitClosed waits until either host has closed a connection that ss finds by the filter.
func awaitClosed(a, b *host, filter string) {
	a.t.Helper()
	require.Eventually(a.t, func() bool {
		return slices.ContainsFunc([]*host{a, b}, func(h *host) bool {
			out, _ := h.command(nil, "ss", "-Htn", "state", "time-wait", filter).Output()
			return len(out) > 0
		})
	}, 10*time.Second, 10*time.Millisecond)
}

// addBridge gives the host the address that Docker gives every host. On the first
// interface, it is the first that the host lists.
func (h *host) addBridge() { h.ip("addr add 172.17.0.1/32 dev lo") }

// addContainer returns a host behind h's NAT, to which h forwards as the rule says.
func (h *host) addContainer(forward string) *host {
	c := newHost(h.t)
	h.ip("link add docker0 type veth peer name eth0 netns %s", c.pid)
	h.ip("addr add 172.17.0.1/24 dev docker0")
	h.ip("link set docker0 up")
	c.ip("addr add 172.17.0.2/24 dev eth0")
	c.ip("link set eth0 up")
	c.ip("route add default via 172.17.0.1")
	h.run(nil, "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
	h.nft("table ip nat { chain out { type nat hook postrouting priority 100; oif eth0 masquerade; }; " +
		"chain in { type nat hook prerouting priority -100; iif eth0 " + forward + "; }; }")
	return c
}

// addNetwork gives two hosts a link of their own, on which they are 10.78.0.1 and 10.78.0.2.
func addNetwork(a, b *host) {
	a.ip("link add eth1 type veth peer name eth1 netns %s", b.pid)
	for i, h := range []*host{a, b} {
		h.ip("addr add 10.78.0.%d/24 dev eth1", i+1)
		h.ip("link set eth1 up")
	}
}

func TestFirewall(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, 2)
	a, b := n.hosts[0], n.hosts[1]
	env := []string{"GEX_ADDR=" + a.ip4 + ":7000", secret()}
	for verdict, answer := range map[string]string{"drop": "no answer", "reject": "connection refused"} {
		for _, h := range n.hosts {
			h.filter("ct state established,related accept; tcp dport 7000-7002 accept; meta l4proto tcp " + verdict)
		}
		pair := slices.Concat(env, []string{"GEX_SIZE=2", "GEX_HEARTBEAT=1s"})
		for number, p := range []*process{a.startRank(0, "watch", pair...), b.startRank(1, "watch", pair...)} {
			out, err := p.finish()
			assert.Error(t, err)
			assert.Regexp(t, fmt.Sprintf(`tried %s:\d+ \(%s\); if a firewall .* GEX_LISTEN`, n.hosts[1-number].ip4, answer), out)
			assert.NotContains(t, out, "has exited")
		}
	}
	// The range has no port to spare on rank 0's host, and starts with the job's.
	requireAllExchanged(t, n.startAll("exchange", append(env, "GEX_LISTEN=:7000-7001")...), 2)
}

func TestHydraBehindFirewalls(t *testing.T) {
	t.Parallel()
	need(t, "mpiexec.hydra", "mpich")
	n := newNetwork(t, 2)
	for _, h := range n.hosts {
		h.addBridge()
		h.filter("ct state established,related accept; tcp dport 7001-7002 accept; meta l4proto tcp drop")
	}
	hydra := []string{"mpiexec.hydra", "-launcher", "rsh", "-launcher-exec", n.remoteShell(), "-localhost", n.hub.ip4, "-hosts", n.slots(), "-n", "4"}
	requireExchanged(t, n.hub.run([]string{"GEX_LISTEN=:7001-7002"}, rank(hydra, "exchange")...), 4, 2)
}

func TestContainersBehindNAT(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, 2)
	var containers []*host
	for _, h := range n.hosts {
		c := h.addContainer("meta l4proto tcp dnat to 172.17.0.2 : tcp dport map { 7000 : 7000, 7001 : 7001, 8000 : 9000 }")
		c.etc("hosts", n.hosts[0].ip4+" node0\n")
		containers = append(containers, c)
	}
	// In a setting, HOST stands for the address of the container's host.
	startAll := func(scene string, perHost int, settings ...string) (ranks []*process) {
		job := []string{fmt.Sprint("GEX_SIZE=", 2*perHost), secret()}
		for number := range 2 * perHost {
			env := slices.Clone(job)
			for _, setting := range settings {
				env = append(env, strings.ReplaceAll(setting, "HOST", n.hosts[number/perHost].ip4))
			}
			ranks = append(ranks, containers[number/perHost].startRank(number, scene, env...))
		}
		return ranks
	}

	for _, p := range startAll("watch", 1, "GEX_ADDR=node0:7000", "GEX_HEARTBEAT=1s") {
		out, err := p.finish()
		assert.Error(t, err)
		assert.Regexp(t, `tried 172.17.0.2:\d+ \(.*; this host has that address too\).* behind NAT, give it GEX_ADVERTISE`, out)
		assert.NotContains(t, out, "has exited")
	}
	requireAllExchanged(t, startAll("exchange", 2, "GEX_ADDR="+n.hosts[0].ip4+":7000", "GEX_LISTEN=:7000-7001", "GEX_ADVERTISE=HOST"), 2)

	// One port is published, under another number.
	requireTalking(t, startAll("watch", 1, "GEX_ADDR="+n.hosts[0].ip4+":8000", "GEX_LISTEN=:9000", "GEX_ADVERTISE=HOST:8000"))
}

func TestLinkMovesToAnotherNetwork(t *testing.T) {
	for _, verdict := range []string{"drop", "reject with tcp reset"} {
		for victim := range 2 {
			t.Run(fmt.Sprint(verdict, " ", victim), func(t *testing.T) {
				n := newNetwork(t, 2)
				a, b := n.hosts[0], n.hosts[1]
				addNetwork(a, b)
				for _, h := range n.hosts {
					h.addBridge()
					h.etc("hosts", a.ip4+" node0\n")
				}
				env := []string{"GEX_SIZE=2", "GEX_ADDR=node0:7000", secret()}
				ranks := []*process{a.startRank(0, "watch", env...), b.startRank(1, "watch", env...)}
				requireTalking(t, ranks)
				for _, h := range n.hosts {
					h.filter("iif eth0 tcp flags & (syn | ack) == syn " + verdict)
				}
				a.resetConnections()
				requireTalking(t, ranks)
				awaitVisit(a, b, "10.78.0.0/24")
				requireKillNoticed(t, ranks[victim], ranks[1-victim])
			})
		}
	}
}

func TestPausedRankOutlivesTheNetworkOfItsLink(t *testing.T) {
	n := newNetwork(t, 2)
	a, b := n.hosts[0], n.hosts[1]
	addNetwork(a, b)
	for _, h := range n.hosts {
		h.etc("hosts", a.ip4+" node0\n")
	}
	env := []string{"GEX_SIZE=2", "GEX_ADDR=node0:7000", "GEX_HEARTBEAT=15s", secret()}
	ranks := []*process{a.startRank(0, "watch", env...), b.startRank(1, "watch", env...)}
	requireTalking(t, ranks)
	// Only a dial from rank 0 can mend the link, so it has then surely reached rank 1.
	a.filter("ct state new meta l4proto tcp drop")
	a.resetConnections()
	requireTalking(t, ranks)

	paused := ranks[1].cmd.Process
	require.NoError(t, paused.Signal(syscall.SIGSTOP))
	defer func() { _ = paused.Signal(syscall.SIGCONT) }()
	b.filter("iif eth0 tcp flags & (syn | ack) == syn reject with tcp reset")
	a.resetConnections()
	require.Eventually(t, func() bool {
		out, _ := b.command(nil, "ss", "-Htn", "state", "close-wait", "dst", "10.78.0.0/24").Output()
		return len(out) > 0
	}, 30*time.Second, 50*time.Millisecond, "rank 0 gives a handshake up")
	require.NoError(t, paused.Signal(syscall.SIGCONT))
	requireTalking(t, ranks)
}
