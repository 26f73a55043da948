package survival

import (
	"bytes"
	"context"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/gex/internal/fault"
)

// deaf rules the heartbeat out as the way in which a death is noticed.
var deaf = gextest.Config(gex.Config{Heartbeat: time.Hour})

func TestKillEndsEveryWait(t *testing.T) {
	shareMachine(t)
	const victim = 2
	gextest.EachTransport(t, func(t *testing.T, transport gextest.Option) {
		gextest.Run(t, 4, func(ctx context.Context, rt *gex.Runtime) error {
			sink := gex.Handle(rt, "sink", func(context.Context, gex.Message[none]) error { return nil })
			echo := gex.HandleCall(rt, "echo", func(_ context.Context, m gex.Message[int]) (int, []byte, error) { return m.Header, nil, nil })
			pids := join(ctx, t, rt)
			memory, err := rt.Expose(make([]byte, 1<<20)) // served by its owner, on every transport
			require.NoError(t, err)
			refs := make([]gex.Ref, rt.Size())
			require.NoError(t, gex.AllGather(ctx, rt.World(), refs, []gex.Ref{memory.Ref()}))
			if rt.Rank() == victim {
				<-ctx.Done()
				return nil
			}
			others := allBut(ctx, t, rt, victim)
			if rt.Rank() == 0 {
				pause(t, pids[victim])
			}
			require.NoError(t, others.Barrier(ctx))

			var waits sync.WaitGroup
			for what, wait := range map[string]func() error{
				"credit": func() (err error) {
					for payload := make([]byte, 32<<10); err == nil; {
						err = sink.Send(ctx, victim, none{}, payload)
					}
					return err
				},
				"call": func() error {
					_, _, err := echo.Call(ctx, victim, 1, nil)
					return err
				},
				"completion": func() error {
					var ev gex.Event
					if err := sink.SendAsync(ctx, victim, none{}, nil, ev.Remote()); err != nil {
						return err
					}
					return ev.Wait(ctx)
				},
				"get":          func() error { return rt.Get(ctx, make([]byte, 1<<20), refs[victim]) },
				"put":          func() error { return rt.Put(ctx, refs[victim], make([]byte, 1<<20)) },
				"barrier":      func() error { return rt.Barrier(ctx) },
				"quiesce":      func() error { return rt.Quiesce(ctx) },
				"subscription": func() error { return <-rt.PeerDown(ctx) },
			} {
				waits.Go(func() { assertDown(t, wait(), victim, what) })
			}
			time.Sleep(50 * time.Millisecond) // for the waits to park; they must fail either way
			require.NoError(t, others.Barrier(ctx))
			began := time.Now()
			if rt.Rank() == 0 {
				require.NoError(t, syscall.Kill(pids[victim], syscall.SIGKILL))
			}
			waits.Wait()
			if full {
				assert.Less(t, time.Since(began), time.Second)
			}

			answer, _, err := echo.Call(ctx, others.Ranks()[(others.Rank()+1)%others.Size()], 7, nil)
			require.NoError(t, err, "healthy pairs carry on")
			assert.Equal(t, 7, answer)
			require.NoError(t, others.Barrier(ctx))
			assertDown(t, rt.Close(ctx), victim, "close")
			return nil
		}, transport, deaf, limit, gextest.Processes(), gextest.MayFail(victim))
	})
}

// Rank 1 dies with a message prepared, and rank 2 in the middle of a large one.
// Rank 0 has room for one large message, so rank 3's needs rank 2's back.
func TestKilledSenderLeavesNoPart(t *testing.T) {
	shareMachine(t)
	config := gex.Config{Heartbeat: time.Hour, Limits: gex.Limits{Window: 256 << 10, LargeBudget: 1}}
	eachTransportAtOnce(t, func(t *testing.T, transport gextest.Option) {
		gextest.Run(t, 4, func(ctx context.Context, rt *gex.Runtime) error {
			large := bytes.Repeat([]byte("whole"), 200_000)
			take := gex.Handle(rt, "take", func(_ context.Context, m gex.Message[none]) error {
				assert.Equal(t, 3, m.From)
				assert.True(t, bytes.Equal(large, m.Payload))
				return nil
			})
			var written atomic.Int64
			hooks := fault.Hooks{Write: func(n int) int {
				if n = min(n, 16<<10); rt.Rank() == 2 && written.Add(int64(n)) > int64(len(large)/2) {
					die()
				}
				return n
			}}
			require.NoError(t, rt.Join(fault.With(ctx, hooks)))
			switch rt.Rank() {
			case 1:
				m, err := take.Prepare(ctx, 0, none{}, 100)
				require.NoError(t, err)
				copy(m.Payload(), "part")
				die()
			case 2:
				return take.Send(ctx, 0, none{}, large)
			}
			deaths := rt.PeerDown(ctx)
			assert.ElementsMatch(t, []int{1, 2}, []int{(<-deaths).Rank, (<-deaths).Rank})
			if rt.Rank() == 3 {
				var ev gex.Event
				require.NoError(t, take.SendAsync(ctx, 0, none{}, large, ev.Remote()))
				require.NoError(t, ev.Wait(ctx))
			}
			goOn(ctx, t, rt, 1, 2) // half of the ranks, which is enough since the rest have exited
			return nil
		}, transport, gextest.Config(config), limit, gextest.Processes(), gextest.MayFail(1, 2))
	})
}
