package survival

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/internal/race"
)

// pss returns this process's share of resident memory, in KiB.
func pss(t *testing.T) (kib int) {
	rollup, err := os.ReadFile("/proc/self/smaps_rollup")
	require.NoError(t, err)
	_, line, _ := bytes.Cut(rollup, []byte("\nPss:"))
	_, err = fmt.Sscan(string(line), &kib)
	require.NoError(t, err)
	return kib
}

// Every rank sends every other enough to touch all of their ring.
func TestScale(t *testing.T) {
	shareMachine(t)
	const messages, messageSize = 16, 4 << 10
	size, transports := 8, []string{"auto"}
	if full && !race.Enabled { // the detector multiplies memory and time
		size, transports = 128, []string{"auto", "unix", "tcp"}
	}
	for _, transport := range transports {
		t.Run(transport, func(t *testing.T) {
			began := time.Now()
			gextest.Run(t, size, func(ctx context.Context, rt *gex.Runtime) error {
				got := make([]int, size)
				count := gex.Handle(rt, "count", func(_ context.Context, m gex.Message[none]) error {
					got[m.From] += len(m.Payload)
					return nil
				})
				require.NoError(t, rt.Join(ctx))
				joined := time.Since(began)
				payload := make([]byte, messageSize)
				for i := range size * messages {
					require.NoError(t, count.Send(ctx, (rt.Rank()+i/messages)%size, none{}, payload))
				}
				require.NoError(t, rt.Quiesce(ctx))
				for _, n := range got {
					require.Equal(t, messages*messageSize, n)
				}
				most := []int{pss(t)}
				require.NoError(t, gex.AllReduce(ctx, rt.World(), most, most, gex.Max[int]()))
				if rt.Rank() == 0 && !race.Enabled {
					t.Logf("%d ranks: joined after %v, quiet after %v, largest PSS %.1f MiB", size, joined, time.Since(began), float64(most[0])/1024)
					assert.LessOrEqual(t, most[0], 32<<10)
				}
				return nil
			}, gextest.Transport(transport), limit, gextest.Processes())
			if full {
				assert.Less(t, time.Since(began), 30*time.Second)
			}
		})
	}
}
