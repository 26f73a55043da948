package conformance

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

func TestAllToAllOnTheSmallestBudget(t *testing.T) {
	ranks, n := scale(8, 16), scale(6, 500)
	everywhere(t, ranks, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var asked, answered sequence
		answer := gex.Handle(rt, "answer", answered.take)
		ask := gex.Handle(rt, "ask", func(ctx context.Context, m gex.Message[parcel]) error {
			return errors.Join(asked.take(ctx, m), answer.Send(ctx, m.From, m.Header, m.Payload))
		})
		join(t, ctx, rt)
		for i := range n {
			p := parcel{i, []int{600, 8, 1500}[i%3]}
			for to := range ranks {
				must(t, ask.Send(ctx, to, p, p.payload()))
			}
		}
		must(t, rt.Quiesce(ctx))
		require.EqualValues(t, ranks*n, answered.total.Load())
	}, limits(tiny))
}

// creditStalls says whether a send to the rank has found no credit.
func creditStalls(rt *gex.Runtime, to int) func() bool {
	return func() bool { return rt.Stats().Peers[to].CreditStalls > 0 }
}

func TestCompletionsOutlastAStalledReceiver(t *testing.T) {
	// With the large window, it is the limit on completions that stops the sender.
	for name, c := range map[string]struct{ window, sends, most int }{
		"credit": {64 << 10, scale(3000, 1_000_000), 64 << 10 / 128},
		"slots":  {16 << 20, scale(1<<15+500, 1_000_000), 1 << 15},
	} {
		t.Run(name, func(t *testing.T) {
			eachTransport(t, func(t *testing.T) {
				if !full && name == "slots" && transportOf(t) != transports[0] {
					return // the limit lies above the links
				}
				resume := newGate()
				var seen sequence
				run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
					take := gex.Handle(rt, "take", seen.takeAfter(resume))
					join(t, ctx, rt)
					if rt.Rank() == 1 {
						must(t, rt.Quiesce(ctx))
						return
					}
					fired, early := make([]int, c.sends), 0
					var sent atomic.Int64
					rt.Go(func(context.Context) error {
						for i := range c.sends {
							if err := take.SendAsync(ctx, 1, parcel{Seq: i}, nil, gex.OnRemote(func(err error) {
								if fired[i]++; err != nil || seen.total.Load() <= int64(i) {
									early++
								}
							})); err != nil {
								return err
							}
							sent.Inc()
						}
						return nil
					})
					await(t, ctx, "congestion", func() bool { n, _ := take.RecommendedPayload(1); return n == 0 })
					wantError(t, take.SendAsync(soon(t, ctx), 1, parcel{}, nil, new(gex.Event).Remote()), context.DeadlineExceeded, gex.ErrNotSent)
					require.LessOrEqual(t, sent.Load(), int64(c.most))
					resume.open()
					must(t, rt.Quiesce(ctx))
					require.Zero(t, early, "completions that failed, or came before their handler")
					require.Equal(t, -1, slices.IndexFunc(fired, func(n int) bool { return n != 1 }))
				}, limits(gex.Limits{Window: c.window}))
			})
		})
	}
}

func TestASlowHandlerSlowsAFlood(t *testing.T) {
	const window, size = 64 << 10, 4 << 10
	n := scale(100, 10_000)
	eachTransport(t, func(t *testing.T) {
		var seen sequence
		run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			take := gex.Handle(rt, "take", func(ctx context.Context, m gex.Message[parcel]) error {
				time.Sleep(time.Millisecond)
				assert.LessOrEqual(t, rt.Stats().Endpoints[0].InboxBytes, window+2*size)
				return seen.take(ctx, m)
			})
			join(t, ctx, rt)
			for i := 0; i < n && rt.Rank() == 0; i++ {
				must(t, take.Send(ctx, 1, parcel{i, size}, fill(i, size)))
				require.LessOrEqual(t, i-int(seen.total.Load()), window/size, "messages that are sent and not handled")
				require.LessOrEqual(t, rt.Stats().Buffers.InUse, 3)
			}
			must(t, rt.Quiesce(ctx))
			require.EqualValues(t, n, seen.total.Load())
			require.Equal(t, rt.Rank() == 0, creditStalls(rt, 1)())
		}, limits(gex.Limits{Window: window}))
	})
}

func TestForwardingToASlowRankHoldsTheSourceBack(t *testing.T) {
	const size = 1 << 10
	l := gex.Limits{Window: 8 << 10, BufferSize: 2 << 10, MaxOverflow: 64 << 10}
	n := scale(400, 50_000) // far more than the overflow holds
	eachTransport(t, func(t *testing.T) {
		var seen sequence
		resume := newGate()
		run(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			take := gex.Handle(rt, "take", func(ctx context.Context, m gex.Message[parcel]) error {
				if m.Header.Seq%16 == 0 {
					time.Sleep(time.Millisecond)
				}
				return seen.takeAfter(resume)(ctx, m)
			})
			forward := gex.Handle(rt, "forward", func(ctx context.Context, m gex.Message[parcel]) error {
				return take.Send(ctx, 2, m.Header, m.Payload)
			})
			join(t, ctx, rt)
			for i := 0; i < n && rt.Rank() == 0; i++ {
				// While the last rank is stalled, some send must come to wait for good.
				if err := forward.Send(soon(t, ctx), 1, parcel{i, size}, fill(i, size)); err != nil {
					wantError(t, err, context.DeadlineExceeded, gex.ErrNotSent)
					resume.open()
					must(t, forward.Send(ctx, 1, parcel{i, size}, fill(i, size)))
				}
				require.Less(t, (i-int(seen.total.Load()))*size, l.MaxOverflow)
			}
			must(t, rt.Quiesce(ctx))
			require.EqualValues(t, n, seen.total.Load())
		}, limits(l))
	})
}

func TestAStalledRankHoldsUpOnlyItsOwnPairs(t *testing.T) {
	for _, stalled := range []string{"handler", "reader"} {
		t.Run(stalled, func(t *testing.T) {
			eachTransport(t, func(t *testing.T) {
				s := newStall()
				run(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
					var seen sequence
					take := gex.Handle(rt, "take", seen.takeAfter(s.resumed))
					ping := gex.HandleCall(rt, "ping", echo[int])
					if rt.Rank() == 1 && stalled == "reader" {
						s.after(20 << 10)
						ctx = s.on(ctx)
					}
					join(t, ctx, rt)
					const n, size = 300, 16 << 10 // more than the window holds
					if rt.Rank() == 0 {
						defer s.resumed.open()
						rt.Go(func(context.Context) (err error) {
							for i := 0; i < n && err == nil; i++ {
								err = take.Send(ctx, 1, parcel{i, size}, fill(i, size))
							}
							return err
						})
						await(t, ctx, "the flood to stall", creditStalls(rt, 1))
						for i := range 50 {
							_, reply, err := ping.Call(ctx, 2, i, fill(i, i*i*50))
							must(t, errors.Join(err, intact(reply, i, i*i*50)))
						}
						s.resumed.open()
					}
					must(t, rt.Quiesce(ctx))
					require.EqualValues(t, n*(rt.Rank()%2), seen.total.Load())
				}, limits(gex.Limits{BufferBudget: 64 << 10}))
			})
		})
	}
}

func TestBothDirectionsFullAndBothHandlersSend(t *testing.T) {
	const size, hops = 700, 3
	n := scale(200, 20_000)
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		landed, full := 0, newGate()
		var bounce *gex.Handler[int]
		bounce = gex.Handle(rt, "bounce", func(ctx context.Context, m gex.Message[int]) error {
			if err := full.wait(ctx); err != nil || m.Header == 0 {
				landed++
				return errors.Join(err, intact(m.Payload, 1, size))
			}
			return errors.Join(bounce.Send(ctx, m.From, m.Header-1, m.Payload), bounce.Send(ctx, m.From, 0, m.Payload))
		})
		join(t, ctx, rt)
		sent := 0
		for ; bounce.TrySend(1-rt.Rank(), hops, fill(1, size)) == nil; sent++ {
		}
		must(t, rt.Barrier(ctx)) // which needs no credit
		full.open()
		for ; sent < n; sent++ {
			must(t, bounce.Send(ctx, 1-rt.Rank(), hops, fill(1, size)))
		}
		must(t, rt.Quiesce(ctx))
		require.Equal(t, n*(hops+1), landed)
	}, limits(tiny))
}

func TestTrySendAndRecommendedPayloadShowCongestion(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		var seen sequence
		resume := newGate()
		run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			take := gex.Handle(rt, "take", seen.takeAfter(resume))
			join(t, ctx, rt)
			if rt.Rank() == 1 {
				return
			}
			recommended := func() int {
				size, err := take.RecommendedPayload(1)
				must(t, err)
				return size
			}
			size, sent := recommended(), 0
			require.Greater(t, size, 63<<10)
			for ; recommended() > 0; sent++ {
				must(t, take.TrySend(1, parcel{sent, size}, fill(sent, size)))
			}
			require.Equal(t, 4, sent)
			require.Zero(t, rt.Stats().Peers[1].Fragmented)
			for _, size := range []int{0, 1 << 20} {
				wantError(t, take.TrySend(1, parcel{}, fill(0, size)), gex.ErrNoCredit, gex.ErrNotSent)
			}
			err := take.Send(soon(t, ctx), 1, parcel{}, nil)
			wantError(t, err, context.DeadlineExceeded, gex.ErrNotSent)
			require.ErrorContains(t, err, "credit from rank 1")
			resume.open()
			await(t, ctx, "credit", func() bool { return recommended() == size })
			payload := fill(sent, 1<<20)
			must(t, take.TrySend(1, parcel{sent, len(payload)}, payload))
			clear(payload)
		}, limits(gex.Limits{Window: 256 << 10}))
		require.EqualValues(t, 5, seen.total.Load())
	})
}

func TestOverflowEndsAtItsCap(t *testing.T) {
	const size, most = 500, 32 << 10
	l := tiny
	l.MaxOverflow = most
	eachTransport(t, func(t *testing.T) {
		var seen sequence
		var sent int
		resume := newGate()
		run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			take := gex.Handle(rt, "take", seen.takeAfter(resume))
			flood := gex.HandleCall(rt, "flood", func(ctx context.Context, _ gex.Message[none]) (none, []byte, error) {
				for ; ; sent++ {
					if err := take.Send(ctx, 1, parcel{sent, size}, fill(sent, size)); err != nil {
						assert.ErrorIs(t, err, gex.ErrNotSent)
						return none{}, nil, err
					}
				}
			})
			join(t, ctx, rt)
			if rt.Rank() == 0 {
				_, _, err := flood.Call(ctx, 0, none{}, nil)
				wantError(t, err, gex.ErrOverflow)
				require.ErrorContains(t, err, "MaxOverflow")
				require.InDelta(t, most, rt.Stats().Endpoints[0].OverflowBytes, 2*size)
				resume.open()
			}
			must(t, rt.Quiesce(ctx))
			require.EqualValues(t, sent, seen.total.Load())
			require.Zero(t, rt.Stats().Endpoints[0].OverflowBytes)
		}, limits(l))
	})
}

func TestMessagesBeyondTheWindowShareABudget(t *testing.T) {
	const size, each = 100 << 10, 3
	eachTransport(t, func(t *testing.T) {
		var seen sequence
		resume := newGate()
		run(t, 4, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			take := gex.Handle(rt, "take", seen.takeAfter(resume))
			join(t, ctx, rt)
			if rt.Rank() == 0 {
				arrived := func() (n uint64) { return rt.Stats().Handlers[0].Received.Messages }
				await(t, ctx, "the one that always fits", func() bool { return arrived() > 0 })
				<-soon(t, ctx).Done()
				require.EqualValues(t, 1, arrived())
				resume.open()
			}
			for i := 0; i < each && rt.Rank() > 0; i++ {
				must(t, take.Send(ctx, 0, parcel{i, size}, fill(i, size)))
			}
		}, limits(gex.Limits{Window: 16 << 10, LargeBudget: 1}))
		require.EqualValues(t, 3*each, seen.total.Load())
	})
}

func TestEveryMechanismIsOnThePath(t *testing.T) {
	const size = 8 << 10
	eachTransport(t, func(t *testing.T) {
		var seen sequence
		s := newStall()
		run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			take := gex.Handle(rt, "take", seen.take)
			if rt.Rank() == 1 {
				s.after(size)
				join(t, s.on(ctx), rt)
				must(t, rt.Quiesce(ctx))
				return
			}
			defer s.resumed.open()
			join(t, ctx, rt)
			// Past what the link and then the window hold, while nobody reads.
			sent := 0
			must(t, rt.Endpoint("").Do(ctx, func() {
				for ; !creditStalls(rt, 1)(); sent++ {
					must(t, take.SendAsync(ctx, 1, parcel{sent, size}, fill(sent, size), gex.OnRemote(func(error) {})))
				}
			}))
			await(t, ctx, "a full link", func() bool { return rt.Stats().Peers[1].LinkStalls > 0 })
			s.resumed.open()
			callbacks := sent
			for transportOf(t) != "shm" && rt.Stats().Poller.InjectedWrites == 0 {
				for range 100 { // a burst, whose tail the sender leaves behind
					must(t, take.Send(ctx, 1, parcel{Seq: sent}, nil))
					sent++
				}
				await(t, ctx, "the burst", func() bool { return seen.total.Load() == int64(sent) })
			}
			must(t, rt.Quiesce(ctx))
			stats := rt.Stats()
			peer := stats.Peers[1]
			require.EqualValues(t, sent, seen.total.Load())
			require.Positive(t, stats.Buffers.Taken, "outbufs")
			require.Greater(t, peer.Buffered, peer.Batches, "batching")
			require.Positive(t, stats.Buffers.Borrowed, "buffers beyond the pool")
			require.Positive(t, peer.Spilled, "overflow")
			require.Positive(t, stats.Poller.RetriedWrites, "the critical list")
			require.EqualValues(t, callbacks, stats.Poller.Callbacks, "the completer")
			require.Zero(t, stats.Buffers.InUse, "idle pairs give their buffers back")
		}, limits(gex.Limits{Window: 16 << 20}))
	})
}

// No goroutine of the sender ever waits in gex, so none reads the credit for it.
func TestCreditReachesASenderThatOnlyPolls(t *testing.T) {
	const n = 60
	for _, way := range []string{"TrySend", "RecommendedPayload"} {
		t.Run(way, func(t *testing.T) {
			eachTransport(t, func(t *testing.T) {
				var seen sequence
				run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
					take := gex.Handle(rt, "take", func(ctx context.Context, m gex.Message[parcel]) error {
						time.Sleep(time.Millisecond) // the sender's poller parks meanwhile
						return seen.take(ctx, m)
					})
					join(t, ctx, rt)
					for i := 0; i < n && rt.Rank() == 0; i++ {
						await(t, ctx, "credit", func() bool {
							if way == "RecommendedPayload" {
								if size, _ := take.RecommendedPayload(1); size == 0 {
									return false
								}
							}
							return take.TrySend(1, parcel{i, 900}, fill(i, 900)) == nil
						})
					}
				}, gextest.Config(gex.Config{Heartbeat: time.Hour, Limits: gex.Limits{Window: 1 << 10}}))
				require.EqualValues(t, n, seen.total.Load())
			})
		})
	}
}

// An endpoint whose overflow is more than half full pauses to let it drain. Here
// it drains only as the endpoint runs, and a pause at each step would take minutes.
func TestAnOverflowThatOnlyItsOwnEndpointDrains(t *testing.T) {
	const n, size = 800, 900
	l := tiny
	l.MaxOverflow = 1 << 20
	run(t, 1, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var seen sequence
		take := gex.Handle(rt, "take", seen.take)
		join(t, ctx, rt)
		must(t, rt.Endpoint("").Do(ctx, func() {
			for i := range n {
				must(t, take.Send(ctx, 0, parcel{i, size}, fill(i, size)))
			}
		}))
		must(t, rt.Quiesce(ctx))
		require.EqualValues(t, n, seen.total.Load())
	}, limits(l))
}

func TestHandlersThatSendFarMoreThanTheyReceive(t *testing.T) {
	const n, fanOut, size = 40, 20, 900
	l := gex.Limits{Window: 8 << 10, MaxOverflow: 64 << 10} // a window of requests makes ten times the cap
	everywhere(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var seen sequence
		take := gex.Handle(rt, "take", seen.take)
		expand := gex.Handle(rt, "expand", func(ctx context.Context, m gex.Message[int]) (err error) {
			for i := m.Header * fanOut; i < (m.Header+1)*fanOut && err == nil; i++ {
				err = take.Send(ctx, 2, parcel{i, size}, fill(i, size))
			}
			return err
		})
		join(t, ctx, rt)
		for i := 0; i < n && rt.Rank() == 0; i++ {
			must(t, expand.Send(ctx, 1, i, nil))
		}
		must(t, rt.Quiesce(ctx))
		require.EqualValues(t, n*fanOut*(rt.Rank()/2), seen.total.Load())
	}, limits(l))
}
