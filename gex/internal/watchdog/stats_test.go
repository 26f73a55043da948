package watchdog_test

import (
	"context"
	"encoding/json"
	"errors"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

// Each rank sends rank r, itself too, r+1 rounds of a message of each size.
func TestCountersAddUp(t *testing.T) {
	const ranks, rounds, large = 3, 1 + 2 + 3, 100_000
	gextest.EachTransport(t, func(t *testing.T, transport gextest.Option) {
		gextest.Run(t, ranks, func(ctx context.Context, rt *gex.Runtime) error {
			data := gex.Handle(rt, "data", func(context.Context, message) error { return nil })
			fail := gex.HandleCall(rt, "fail", func(context.Context, message) (int64, []byte, error) { return 0, nil, errors.New("no") })
			require.NoError(t, rt.Join(ctx))
			for to := range ranks {
				for range to + 1 {
					for _, size := range []int{0, 8, 1000, large} {
						require.NoError(t, data.Send(ctx, to, 0, make([]byte, size)))
					}
				}
				_, _, err := fail.Call(ctx, to, 0, nil)
				require.Error(t, err)
			}
			require.NoError(t, rt.Barrier(ctx))
			require.NoError(t, rt.Quiesce(ctx))

			s, mine := rt.Stats(), uint64(rt.Rank()+1)
			var sent uint64
			for rank, p := range s.Peers {
				theirs := uint64(rank + 1)
				assert.Equal(t, gex.Traffic{Messages: 4*theirs + 1, Bytes: theirs * (large + 1008)}, p.Sent)
				assert.Equal(t, gex.Traffic{Messages: 4*mine + 1, Bytes: mine * (large + 1008)}, p.Received)
				assert.Equal(t, []uint64{0: theirs + 1, 4: theirs, 10: theirs, 17: theirs}, p.Sizes)
				assert.Equal(t, theirs, p.Fragmented)
				assert.Equal(t, theirs*large, p.FragmentBytes)
				assert.LessOrEqual(t, p.Buffered, 3*theirs+1)
				assert.LessOrEqual(t, p.Batches, p.Buffered)
				assert.Greater(t, p.LinkBytes, p.Received.Bytes)
				assert.Zero(t, p.PendingCompletions)
				assert.NotEmpty(t, p.TransportReason)
				if rank != rt.Rank() {
					assert.True(t, strings.HasSuffix(t.Name(), p.Transport), p.Transport)
					assert.True(t, p.Transport == "shm" || p.Direct <= theirs+1)
				}
				sent += p.Sent.Messages
			}
			assert.EqualValues(t, 4*rounds+ranks, sent)
			require.Len(t, s.Handlers, 2)
			assert.Equal(t, gex.Traffic{Messages: ranks * 4 * mine, Bytes: ranks * mine * (large + 1008)}, s.Handlers[0].Received)
			assert.Zero(t, s.Handlers[0].Failures)
			assert.EqualValues(t, ranks, s.Handlers[1].Failures)
			assert.Equal(t, []gex.EndpointStats{{}}, s.Endpoints)
			assert.Equal(t, gex.TeamStats{Name: "the world", Size: ranks, Collectives: 1}, s.Teams[0])
			assert.Zero(t, s.Buffers.InUse)

			encoded, err := json.Marshal(s)
			require.NoError(t, err)
			var decoded gex.Stats
			require.NoError(t, json.Unmarshal(encoded, &decoded))
			assert.Equal(t, s, decoded)
			return nil
		}, transport)
	})
}

func TestStatsAtAnyTime(t *testing.T) {
	gextest.Run(t, 2, func(ctx context.Context, rt *gex.Runtime) error {
		h := gex.Handle(rt, "h", func(context.Context, message) error {
			assert.Equal(t, 1, rt.Stats().Handlers[0].Running)
			return nil
		})
		looking, stop := context.WithCancel(ctx)
		var looker sync.WaitGroup
		looker.Go(func() {
			for looking.Err() == nil {
				p := rt.Stats().Peers[0]
				assert.LessOrEqual(t, p.Direct, p.Sent.Messages)
			}
		})
		defer looker.Wait()
		defer stop()
		require.NoError(t, rt.Join(ctx))
		prepared, err := h.Prepare(ctx, 0, 0, 8)
		require.NoError(t, err)
		assert.Zero(t, rt.Stats().Peers[0].Direct)
		require.NoError(t, prepared.Commit(8))
		require.NoError(t, rt.Close(ctx))
		assert.Equal(t, gex.Traffic{Messages: 1, Bytes: 8}, rt.Stats().Peers[0].Sent)
		return nil
	})
}

func TestGoroutinesCarryLabels(t *testing.T) {
	gextest.Run(t, 1, func(ctx context.Context, rt *gex.Runtime) error {
		require.NoError(t, rt.Join(ctx))
		for _, role := range []string{"poller", "injector", "watchdog"} {
			for profile := new(strings.Builder); !strings.Contains(profile.String(), `"gex.rank":"0", "gex.role":"`+role); {
				profile.Reset()
				require.NoError(t, errors.Join(ctx.Err(), pprof.Lookup("goroutine").WriteTo(profile, 1)), role)
			}
		}
		return nil
	})
}
