//go:build cluster && linux

package cluster

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
)

const rejectOutsideRange = "ct state established,related accept; tcp dport 7000-7100 accept; meta l4proto tcp reject"

// idle sends nothing, and ends with the first failure of a peer.
func idle(ctx context.Context) error {
	rt, err := gex.New(gex.Config{})
	if err == nil {
		err = rt.Join(ctx)
	}
	if err != nil {
		return err
	}
	for down := range rt.PeerDown(ctx) {
		return fmt.Errorf("lost rank %d: %w", down.Rank, down.Err)
	}
	return ctx.Err()
}

// outlive sends nothing, and ends once all its peers are down.
func outlive(ctx context.Context) error {
	rt, err := gex.New(gex.Config{})
	if err == nil {
		err = rt.Join(ctx)
	}
	if err != nil {
		return err
	}
	fmt.Println("joined")
	left := rt.Size()
	for range rt.PeerDown(ctx) {
		if left--; left == 1 {
			fmt.Println("alone")
			break
		}
	}
	return ctx.Err()
}

// awaitLine returns the first line of the output, be it the log's.
func (p *process) awaitLine(t *testing.T) string {
	t.Helper()
	line, err := p.output.ReadString('\n')
	require.NoError(t, err, line)
	return line
}

func TestPairLinksIfEitherRankCanDial(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, 2)
	for _, h := range n.hosts {
		h.filter(rejectOutsideRange)
	}
	const open = "GEX_LISTEN=:7000-7100"
	for _, settings := range [][2]string{{open, "GEX_LISTEN="}, {"GEX_LISTEN=", open}, {open, "GEX_ADVERTISE=localhost"}} {
		job := []string{"GEX_SIZE=2", "GEX_ADDR=" + n.hosts[0].ip4 + ":7000", secret()}
		var ranks []*process
		for number, h := range n.hosts {
			ranks = append(ranks, h.startRank(number, "watch", append(job, settings[number])...))
		}
		requireTalking(t, ranks)
		n.hosts[0].resetConnections()
		requireTalking(t, ranks)
		for _, p := range ranks {
			require.NoError(t, p.cmd.Process.Kill())
		}
		for _, p := range ranks {
			_, _ = p.finish()
		}
	}
}

// Join has rank 2 dial rank 3, and rank 3 dial only ranks 0 and 1.
func TestRankThatMustBeDialledNamesTheSetting(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, 2)
	n.hosts[1].filter(rejectOutsideRange)
	job := []string{"GEX_SIZE=4", "GEX_ADDR=" + n.hosts[0].ip4 + ":7000", "GEX_HEARTBEAT=2s", secret()}
	var ranks []*process
	for number := range 4 {
		ranks = append(ranks, n.hosts[number/3].startRank(number, "idle", job...))
	}
	out, err := ranks[2].finish()
	assert.Error(t, err)
	assert.Regexp(t, `lost rank 3: .*tried `+n.hosts[1].ip4+`:\d+ \(connection refused\); if a firewall .* GEX_LISTEN`, out)
}

func TestLoopbackSettingIsNamed(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, 2)
	n.hosts[0].filter(rejectOutsideRange) // Or rank 1 would make the link.
	for _, setting := range []string{"GEX_LISTEN=127.0.0.1:7050", "GEX_LISTEN=localhost:7050", "GEX_ADVERTISE=localhost", "GEX_INTERFACE=lo"} {
		job := []string{"GEX_SIZE=2", "GEX_ADDR=" + n.hosts[0].ip4 + ":7000", "GEX_HEARTBEAT=1s", secret()}
		first, second := n.hosts[0].startRank(0, "watch", job...), n.hosts[1].startRank(1, "watch", append(job, setting)...)
		out, err := first.finish()
		assert.Error(t, err)
		assert.Regexp(t, `127.0.0.1.*loopback.* GEX_LISTEN, GEX_ADVERTISE or GEX_INTERFACE`, out, setting)
		assert.NotContains(t, out, "firewall", setting)
		_, _ = second.finish()
	}
}

func TestWarningsGiveTheLastDial(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, 2)
	for _, h := range n.hosts {
		h.filter("ct state established,related accept; tcp dport 7000 accept; meta l4proto tcp drop")
	}
	job := []string{"GEX_SIZE=2", "GEX_WATCHDOG=2s", secret()}
	lost := n.hub.startRank(1, "join", append(slices.Clip(job), "GEX_ADDR=127.0.0.1:1")...)
	assert.Regexp(t, `rank 1 has waited in Join .* not reached rank 0: tried 127.0.0.1:1 \(connection refused\); GEX_ADDR must`, lost.awaitLine(t))

	job = append(job, "GEX_ADDR="+n.hosts[0].ip4+":7000")
	for number, p := range []*process{n.hosts[0].startRank(0, "join", job...), n.hosts[1].startRank(1, "join", job...)} {
		want := fmt.Sprintf(`waits for a connection from rank %d.* tried %s:\d+ \(no answer\); .* GEX_LISTEN`, 1-number, n.hosts[1-number].ip4)
		assert.Regexp(t, want, p.awaitLine(t))
	}
}

// Rank 0 has no link to ranks 5 and 6, whose neighbours die with them.
func TestRefusalCountsOnceTheNeighbourIsDown(t *testing.T) {
	n := newNetwork(t, 2)
	job := []string{"GEX_SIZE=11", "GEX_ADDR=" + n.hosts[0].ip4 + ":7000", secret()}
	var ranks []*process
	for number := range 11 {
		ranks = append(ranks, n.hosts[min(number, 1)].startRank(number, "outlive", append(job, fmt.Sprint("GEX_LISTEN=:", 7000+number))...))
	}
	for _, p := range ranks {
		p.expect(t, "joined")
	}
	// Join does not wait for rank 0 to dial back those that have dialled it.
	for _, number := range []int{3, 7, 9, 10} {
		awaitClosed(n.hosts[0], n.hosts[1], fmt.Sprintf("sport = :%d or dport = :%[1]d", 7000+number))
	}
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		for _, p := range ranks[1:] {
			require.NoError(t, p.cmd.Process.Signal(signal))
		}
	}
	killed := time.Now()
	ranks[0].expect(t, "alone")
	assert.Less(t, time.Since(killed), 10*time.Second, "silence would take 39 s")
}
