//go:build cluster && linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
)

// survive runs barriers until one fails, and then tries to go on with those who are left.
func survive(ctx context.Context) error {
	rt, err := gex.New(gex.Config{Heartbeat: 3 * time.Second})
	if err != nil {
		return err
	}
	heard := 0
	greet := gex.Handle(rt, "greet", func(context.Context, gex.Message[int32]) error { heard++; return nil })
	if err := rt.Join(ctx); err != nil {
		return err
	}
	if err := rt.Barrier(ctx); err != nil {
		return err
	}
	fmt.Println("ready")
	for err == nil {
		err = rt.Barrier(ctx)
	}
	if peer := new(gex.PeerError); !errors.As(err, &peer) {
		return err
	}

	team, err := rt.World().Shrink(ctx)
	if errors.Is(err, gex.ErrNoMajority) {
		fmt.Println("no majority")
		rt.Abort(err)
		return nil
	} else if err != nil {
		return err
	}
	count := []int64{0}
	err = gex.AllReduce(ctx, team, count, []int64{1}, gex.Sum[int64]())
	for _, to := range team.Ranks() {
		err = errors.Join(err, greet.Send(ctx, to, 0, nil))
	}
	if err = errors.Join(err, rt.Close(ctx)); err == nil {
		fmt.Printf("went on with %v, counted %d, heard %d\n", team.Ranks(), count[0], heard)
	}
	return err
}

func TestPartition(t *testing.T) {
	for name, c := range map[string]struct {
		hosts, cut int
		tls        string
		others     string // what the ranks on the other hosts say
	}{
		"the last host":      {3, 2, "0", "went on with [0 1 2 3], counted 4, heard 4"},
		"rank 0's host, TLS": {3, 0, "1", "went on with [2 3 4 5], counted 4, heard 4"},
		"two halves":         {2, 1, "0", "no majority"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNetwork(t, c.hosts)
			ranks := n.startAll("survive", "GEX_ADDR="+n.hosts[0].ip4+":7000", secret(), "GEX_TLS="+c.tls)
			for _, p := range ranks {
				line, _ := p.output.ReadString('\n')
				require.Equal(t, "ready\n", line)
			}
			n.cutOff(c.cut)
			for number, p := range ranks {
				want := c.others
				if number/2 == c.cut {
					want = "no majority"
				}
				out, err := p.finish()
				assert.NoError(t, err, "rank %d", number)
				assert.True(t, strings.HasSuffix(out, want+"\n"), "rank %d: want %q, got:\n%s", number, want, out)
			}
		})
	}
}
