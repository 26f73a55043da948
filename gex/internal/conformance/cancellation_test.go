package conformance

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

var errNotFound = errors.New("not found")

// longPoll returns a handler that gives its context to the test, and fails once that has ended.
func longPoll(begun chan<- context.Context) func(context.Context, gex.Message[int]) (int, []byte, error) {
	return func(ctx context.Context, _ gex.Message[int]) (int, []byte, error) {
		begun <- ctx
		<-ctx.Done()
		return 0, nil, errNotFound
	}
}

// counting returns a handler that counts its calls.
func counting(ran *atomic.Int64) func(context.Context, gex.Message[int]) (int, []byte, error) {
	return func(context.Context, gex.Message[int]) (int, []byte, error) { return int(ran.Inc()), nil, nil }
}

func TestCancelledLongPollsEnd(t *testing.T) {
	n := scale(200, 16_384)
	everyDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
		begun := make(chan context.Context, n)
		poll := duoCall(d, "poll", longPoll(begun), gex.Concurrent(), gex.Cancellable())
		other := duoCall(d, "other", echo[int], gex.Concurrent())
		d.join()
		callers, cancel := context.WithCancel(context.Background())
		defer cancel()
		var outcomes []<-chan error
		for i := range n {
			outcomes = append(outcomes, waysToCall[i%2](callers, poll, i, nil))
		}
		for range n {
			_, has := next(d, begun).Deadline()
			require.False(t, has)
		}
		cancel()
		for _, outcome := range outcomes {
			wantError(t, next(d, outcome), context.Canceled, gex.ErrOutcomeUnknown)
		}
		must(t, callOnce(ctx, other, 0))
		d.settle()
		assert.EqualValues(t, n, d.stats("poll").LateErrors)
	}, limits(gex.Limits{MaxConcurrent: scale(n, 0)}))
}

func TestExpiredCallsAreDroppedAndCounted(t *testing.T) {
	n := scale(200, 5000)
	everyDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
		var ran atomic.Int64
		slow, fence := duoCall(d, "slow", counting(&ran), gex.Cancellable()), d.fence()
		d.join()
		resume := d.stallServer()
		var sent atomic.Uint64
		for sent.Load() < uint64(n) { // on a busy machine some expire before they leave
			inParallel(n-int(sent.Load()), func(int) {
				brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
				defer cancel()
				err := callOnce(brief, slow, 0)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				if !errors.Is(err, gex.ErrNotSent) {
					sent.Inc()
				}
			})
		}
		must(t, d.client.Flush(ctx))
		fence()
		resume()
		must(t, callOnce(ctx, slow, 0))
		stats := d.stats("slow")
		assert.EqualValues(t, 1, ran.Load())
		assert.EqualValues(t, n, stats.Skipped)
		assert.Zero(t, stats.Failures)
	})
}

func TestAnErrorAfterTheCallerLeftIsOnlyCounted(t *testing.T) {
	everyDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
		begun := make(chan context.Context, 1)
		methods := map[string]*gex.Method[int, int]{
			"plain":      duoCall(d, "plain", longPoll(begun), gex.Cancellable()),
			"concurrent": duoCall(d, "concurrent", longPoll(begun), gex.Cancellable(), gex.Concurrent()),
		}
		d.join()
		for name, m := range methods {
			for _, call := range waysToCall {
				caller, cancel := context.WithCancel(ctx)
				outcome := call(caller, m, 0, nil)
				handler := next(d, begun)
				cancel()
				wantError(t, next(d, outcome), context.Canceled, gex.ErrOutcomeUnknown)
				next(d, handler.Done())
				assert.ErrorContains(t, context.Cause(handler), "by the caller")
			}
			d.settle()
			stats := d.stats(name)
			assert.Equal(t, []uint64{2, 2, 0}, []uint64{stats.Failures, stats.LateErrors, stats.Skipped})
		}
	})
}

// With no deadline, nothing in the request's head sets it apart from an ordinary call.
func TestAPlainHandlerIsCancelledWithoutADeadline(t *testing.T) {
	everyDuo(t, func(t *testing.T, _ context.Context, d *duo) {
		begun := make(chan context.Context, 1)
		poll := duoCall(d, "poll", longPoll(begun), gex.Cancellable())
		d.join()
		caller, cancel := context.WithCancel(context.Background())
		outcome := callAside(caller, poll, 0, nil)
		handler := next(d, begun)
		cancel()
		wantError(t, next(d, outcome), context.Canceled)
		next(d, handler.Done())
	})
}

// A caller may repeat what was not sent, so a handler that has run must never pass for that.
func TestAFailureBehindASkippedCallIsNotTakenForARefusal(t *testing.T) {
	everyDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
		skipped, fence := duoCall(d, "skipped", echo[int], gex.Cancellable()), d.fence()
		failing := duoCall(d, "failing", func(context.Context, gex.Message[int]) (int, []byte, error) { return 0, nil, errNotFound })
		d.join()
		resume := d.stallServer()
		caller, cancel := context.WithCancel(ctx)
		outcome := callAside(caller, skipped, 0, nil)
		await(t, ctx, "the request", func() bool { return d.stats("skipped").Received.Messages == 1 })
		cancel()
		wantError(t, next(d, outcome), context.Canceled)
		must(t, d.client.Flush(ctx))
		fence()
		resume()
		err := next(d, callAside(context.Background(), failing, 0, nil))
		require.EqualValues(t, 1, d.stats("skipped").Skipped)
		require.ErrorContains(t, err, errNotFound.Error())
		require.NotErrorIs(t, err, gex.ErrNotSent)
	})
}

func TestOnlyTheServerNeedsTheOption(t *testing.T) {
	everyDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
		begun := make(chan context.Context, 1)
		register := func(name string) *gex.Method[int, int] {
			gex.HandleCall(d.server, name, longPoll(begun), gex.Cancellable())
			return gex.HandleCall[int, int](d.client, name, nil)
		}
		early := register("early")
		d.join()
		for _, m := range []*gex.Method[int, int]{early, register("late")} {
			caller, cancel := context.WithCancel(ctx)
			outcome := callAsync(caller, m, 0, nil)
			handler := next(d, begun)
			cancel()
			wantError(t, next(d, outcome), context.Canceled)
			next(d, handler.Done())
		}
	})
}

func TestWithoutTheOptionACancelledCallRunsOn(t *testing.T) {
	everyDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
		begun, resume := make(chan context.Context, 1), newGate()
		m := duoCall(d, "as released", func(handler context.Context, _ gex.Message[int]) (int, []byte, error) {
			begun <- handler
			return 0, nil, errors.Join(resume.wait(ctx), errNotFound)
		}, gex.Concurrent(), gex.Sentinels(errNotFound))
		fence := d.fence()
		d.join()
		caller, cancel := context.WithCancel(ctx)
		outcome := callAside(caller, m, 0, nil)
		handler := next(d, begun)
		cancel()
		wantError(t, next(d, outcome), context.Canceled)
		fence()
		must(t, handler.Err())
		resume.open()
		client, server := d.together(ctx, (*gex.Runtime).Quiesce)
		wantError(t, client, errNotFound)
		must(t, server)
	}, withoutLog())
}

func TestTheCallersDeathEndsItsHandlers(t *testing.T) {
	everyDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
		begun := make(chan context.Context, 3)
		poll := duoCall(d, "poll", longPoll(begun), gex.Cancellable(), gex.Concurrent())
		repliers := make(chan *gex.Replier[int], 1)
		kept := duoDeferred(d, "kept", func(ctx context.Context, _ gex.Message[int], reply *gex.Replier[int]) error {
			repliers <- reply
			begun <- ctx
			return nil
		})
		received := make(chan error, 1)
		listen := duoStream(d, "listen", func(handler context.Context, s *gex.Stream) error {
			begun <- handler
			received <- errorOf(s.Recv(ctx))
			<-handler.Done()
			return nil
		})
		var ran atomic.Int64
		queued := duoCall(d, "queued", counting(&ran), gex.Cancellable())
		d.join()
		callAsync(ctx, poll, 0, nil)
		callAsync(ctx, kept, 0, nil)
		s, err := listen.Open(ctx, 1)
		must(t, err)
		handlers := []context.Context{next(d, begun), next(d, begun), next(d, begun)}
		resume := d.stallServer()
		callAsync(ctx, queued, 0, nil)
		await(t, ctx, "the queued call", func() bool { return d.stats("queued").Received.Messages == 1 })

		defer d.abort(d.client)()
		for _, handler := range handlers {
			next(d, handler.Done())
			assert.Equal(t, context.Canceled, handler.Err())
			wantDown(t, context.Cause(handler), 0, gex.ErrAborted)
		}
		wantDown(t, next(d, received), 0, gex.ErrAborted)
		wantDown(t, next(d, repliers).Reply(0, nil), 0, gex.ErrNotSent)
		wantError(t, errorOf(s.Recv(ctx)), gex.ErrClosed)
		wantError(t, s.Send(ctx, nil), gex.ErrClosed, gex.ErrNotSent)
		fenceOnServer := gex.HandleCall(d.server, "after", echo[int])
		resume()
		must(t, callOnce(ctx, fenceOnServer, 0))
		await(t, ctx, "the handlers' ends", func() bool {
			return d.stats("queued").Skipped+uint64(ran.Load()) == 1 && d.stats("kept").Kept == 0 && d.server.Stats().Streams.Open == 0
		})
		assert.Zero(t, ran.Load())
	}, withoutLog())
}

// A Cancel record passes all that is queued, so its request may still be to come.
func TestACancelThatOvertakesItsRequestStillEndsIt(t *testing.T) {
	obstacles := map[string]func(d *duo, noop *gex.Handler[none]) (clear func()){
		"a prepared message": func(d *duo, noop *gex.Handler[none]) func() {
			p, err := noop.Prepare(d.ctx, 1, none{}, 8)
			must(d.t, err)
			return func() { must(d.t, p.Commit(8)) }
		},
		"a large message": func(d *duo, noop *gex.Handler[none]) func() {
			// The second awaits a grant while the first is unhandled, and what follows spills.
			resume := d.stallServer()
			must(d.t, d.client.Endpoint("").Do(d.ctx, func() {
				for range 2 {
					assert.NoError(d.t, noop.Send(d.ctx, 1, none{}, make([]byte, 100<<10)))
				}
			}))
			return resume
		},
	}
	for name, obstruct := range obstacles {
		t.Run(name, func(t *testing.T) {
			everyDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
				noop := onBoth(d, func(rt *gex.Runtime) *gex.Handler[none] { return gex.Handle(rt, "noop", ignore[none]) })
				poll := duoCall(d, "poll", longPoll(make(chan context.Context, 1)), gex.Cancellable(), gex.Concurrent())
				fence := d.fence()
				d.join()
				clearWay := obstruct(d, noop)
				caller, cancel := context.WithCancel(context.Background())
				var outcome <-chan error
				must(t, d.client.Endpoint("").Do(ctx, func() { outcome = callAsync(caller, poll, 0, nil) }))
				cancel()
				wantError(t, next(d, outcome), context.Canceled)
				fence()
				require.Zero(t, d.stats("poll").Received.Messages)
				must(t, poll.Free()) // the call outlives its route
				clearWay()
				d.settle()
				stats := d.stats("poll")
				assert.EqualValues(t, 1, stats.Skipped+stats.LateErrors)
			}, limits(gex.Limits{Window: 16 << 10, LargeBudget: 1}))
		})
	}
}

func TestACallCancelledHalfwayThroughItsPayloadLeavesNothing(t *testing.T) {
	everyDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
		var ran atomic.Int64
		m := duoCall(d, "large", counting(&ran), gex.Cancellable())
		d.join()
		resume := d.stallServer()
		first := callAsync(ctx, m, 0, make([]byte, 100<<10))
		caller, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		wantError(t, next(d, callAside(caller, m, 0, make([]byte, 100<<10))), context.DeadlineExceeded, gex.ErrNotSent)
		resume()
		must(t, errors.Join(next(d, first), callOnce(ctx, m, 0)))
		assert.EqualValues(t, 2, ran.Load())
	}, limits(gex.Limits{Window: 16 << 10, LargeBudget: 1}))
}

func TestACallCancelledWhileItWaitsAtTheCapIsNotRun(t *testing.T) {
	everyDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
		var ran atomic.Int64
		begun := make(chan context.Context, 1)
		poll, fence := duoCall(d, "poll", longPoll(begun), gex.Concurrent(), gex.Cancellable()), d.fence()
		methods := map[string]*gex.Method[int, int]{
			"concurrent": duoCall(d, "concurrent", counting(&ran), gex.Concurrent(), gex.Cancellable()),
			"deferred": duoDeferred(d, "deferred", func(_ context.Context, _ gex.Message[int], reply *gex.Replier[int]) error {
				return reply.Reply(int(ran.Inc()), nil)
			}),
		}
		d.join()
		for name, m := range methods {
			holder, release := context.WithCancel(ctx)
			callAsync(holder, poll, 0, nil)
			next(d, begun)
			caller, cancel := context.WithCancel(ctx)
			outcome := callAside(caller, m, 0, nil)
			await(t, ctx, "the call", func() bool { return d.stats(name).Received.Messages == 1 })
			fence()
			cancel()
			require.Error(t, next(d, outcome))
			fence()
			release()
			d.settle()
			assert.Zero(t, ran.Load(), name)
			assert.EqualValues(t, 1, d.stats(name).Skipped, name)
		}
	}, limits(gex.Limits{MaxConcurrent: 1}))
}

func TestAHandlersContextIsAStandardOne(t *testing.T) {
	const derived = 200
	eachTransportInTurn(t, func(t *testing.T) { // it counts goroutines
		runDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
			begun, resume := make(chan context.Context, 1), make(chan none, 1)
			m := duoCall(d, "hold", func(handler context.Context, _ gex.Message[int]) (int, []byte, error) {
				begun <- handler
				next(d, resume)
				return 0, nil, nil
			}, gex.Cancellable(), gex.Concurrent())
			fence := d.fence()
			d.join()
			// The context is built on first use, which may come before or after its end.
			for _, usedEarly := range []bool{true, false} {
				for _, end := range []string{"cancelled", "answered", "expired"} {
					want, timeout := context.Canceled, time.Hour
					if end == "expired" {
						want, timeout = context.DeadlineExceeded, 30*time.Millisecond
					}
					// Only the deadline travels, so that the server's own timer ends the context.
					deadline := time.Now().Add(timeout)
					caller, cancel := context.WithCancel(context.Background())
					outcome := callAside(deadlineOnly{caller, timeout}, m, 0, nil)
					var handler context.Context
					select {
					case handler = <-begun:
					case err := <-outcome: // on a busy machine it can expire before it begins
						wantError(t, err, want, gex.ErrNotSent)
						cancel()
						continue
					}
					got, has := handler.Deadline()
					require.True(t, has)
					require.WithinRange(t, got, deadline, time.Now().Add(timeout))

					children := []context.Context{handler}
					if usedEarly {
						before := runtime.NumGoroutine()
						for range derived {
							child, stop := context.WithCancel(handler)
							t.Cleanup(stop)
							children = append(children, child)
						}
						require.Less(t, runtime.NumGoroutine(), before+derived/2)
					}
					if end != "expired" {
						must(t, errors.Join(handler.Err(), context.Cause(handler)))
					}
					switch end {
					case "cancelled":
						cancel()
						wantError(t, next(d, outcome), want)
						fence()
					case "expired":
						<-time.After(time.Until(got))
					}
					resume <- none{}
					d.settle()
					for _, c := range children {
						if !usedEarly {
							wantError(t, context.Cause(c), want)
						}
						next(d, c.Done())
						require.Equal(t, want, c.Err(), "%s, used early: %t", end, usedEarly)
						wantError(t, context.Cause(c), want)
						require.Equal(t, context.Cause(handler), context.Cause(c))
					}
					cancel()
				}
			}
		})
	})
}

// deadlineOnly has a deadline that is always some time away, and does not end at it.
type deadlineOnly struct {
	context.Context
	timeout time.Duration
}

func (c deadlineOnly) Deadline() (time.Time, bool) { return time.Now().Add(c.timeout), true }

func TestACallersDeadlineEndsTheHandlersContext(t *testing.T) {
	everyDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
		begun := make(chan context.Context, 1)
		m := duoCall(d, "poll", longPoll(begun), gex.Cancellable())
		d.join()
		for _, call := range waysToCall {
			// On a busy machine a call can expire before it begins, and then gets more time.
			for timeout := 10 * time.Millisecond; len(begun) == 0; timeout *= 2 {
				caller, cancel := context.WithTimeout(ctx, timeout)
				err := next(d, call(caller, m, 0, nil))
				cancel()
				require.Error(t, err)
				d.settle()
			}
			wantError(t, context.Cause(<-begun), context.DeadlineExceeded)
		}
	})
}

func TestAPanicAfterTheCallerLeftIsLogged(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		var log logBook
		runDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
			caller, cancel := context.WithCancel(ctx)
			defer cancel()
			m := duoCall(d, "late", func(ctx context.Context, _ gex.Message[int]) (int, []byte, error) {
				cancel()
				<-ctx.Done()
				panic("too late")
			}, gex.Cancellable())
			d.join()
			wantError(t, callOnce(caller, m, 0), context.Canceled)
		}, gextest.Config(gex.Config{Logger: log.logger()}))
		assert.Contains(t, log.String(), "too late")
	})
}

// A plain handler cannot ask whether a rank serves a late handler, so it sends on trust.
func TestACallSentOnTrustIsCancelled(t *testing.T) {
	everyDuo(t, func(t *testing.T, ctx context.Context, d *duo) {
		d.join()
		begun := make(chan context.Context, 1)
		m := duoCall(d, "late", longPoll(begun), gex.Cancellable(), gex.Concurrent())
		caller, cancel := context.WithCancel(ctx)
		defer cancel()
		var outcome <-chan error
		must(t, d.client.Endpoint("").Do(ctx, func() { outcome = callAsync(caller, m, 0, nil) }))
		handler := next(d, begun)
		_, has := handler.Deadline()
		require.True(t, has)
		cancel()
		wantError(t, next(d, outcome), context.Canceled)
		next(d, handler.Done())
	})
}
