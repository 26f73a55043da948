package conformance

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

// handleSum registers a batch handler that adds its items up.
func handleSum(rt *gex.Runtime) (*gex.BatchHandler[int64], *atomic.Int64) {
	sum := new(atomic.Int64)
	return gex.HandleBatch(rt, "sum", func(_ context.Context, _ int, items []int64) error {
		for _, item := range items {
			sum.Add(item)
		}
		return nil
	}), sum
}

var itemCounts = map[int]gex.Limits{scale(12_000, 1_000_000): {}, scale(200, 10_000): tiny}

var silent = gextest.Config(gex.Config{Logger: slog.New(slog.DiscardHandler)})

func TestItemsArriveOnceAndInOrder(t *testing.T) {
	type item struct{ Writer, Seq, Check int32 } // its size divides no buffer's
	const ranks, writers = 3, 2
	for count, l := range itemCounts {
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			n := int32(count)
			everywhere(t, ranks, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
				var next [ranks][writers]int32
				h := gex.HandleBatch(rt, "items", func(_ context.Context, from int, items []item) error {
					for _, it := range items {
						if it.Seq != next[from][it.Writer] || it.Check != ^it.Seq {
							t.Errorf("got %+v from rank %d, want number %d", it, from, next[from][it.Writer])
						}
						next[from][it.Writer] = it.Seq + 1
					}
					return nil
				})
				join(t, ctx, rt)
				inParallel(writers, func(id int) {
					assert.NoError(t, h.Write(ctx, func(w *gex.Writer[item]) error {
						for seq := range n {
							for to := range ranks {
								w.Add(to, item{int32(id), seq, ^seq})
							}
						}
						return nil
					}))
				})
				must(t, rt.Quiesce(ctx))
				assert.Equal(t, [ranks][writers]int32{{n, n}, {n, n}, {n, n}}, next)
			}, limits(l))
		})
	}
}

func TestQuiesceSeesItemsThatHandlersWrite(t *testing.T) {
	const depth = 10
	everywhere(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var split *gex.BatchHandler[uint8]
		var seen int
		split = gex.HandleBatch(rt, "split", func(ctx context.Context, _ int, items []uint8) error {
			seen += len(items)
			return split.Write(ctx, func(w *gex.Writer[uint8]) error {
				for _, left := range items {
					if left > 0 {
						w.Add((rt.Rank()+1)%3, left-1)
						w.Add((rt.Rank()+2)%3, left-1)
					}
				}
				return nil
			})
		})
		join(t, ctx, rt)
		must(t, split.Write(ctx, func(w *gex.Writer[uint8]) error { w.Add(rt.Rank(), depth); return nil }))
		must(t, rt.Quiesce(ctx))
		assert.Equal(t, 2<<depth-1, seen)
	}, limits(tiny))
}

func TestQuiesceWaitsForAnOpenWriter(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		h, sum := handleSum(rt)
		join(t, ctx, rt)
		opened, finish, done := newGate(), newGate(), make(chan error)
		go func() {
			done <- h.Write(ctx, func(w *gex.Writer[int64]) error {
				w.Add(1-rt.Rank(), 5)
				assert.ErrorIs(t, rt.Quiesce(ctx), gex.ErrWouldDeadlock)
				opened.open()
				return finish.wait(ctx)
			})
		}()
		must(t, opened.wait(ctx))
		brief, cancel := context.WithTimeout(ctx, patience/1000)
		defer cancel()
		wantError(t, rt.Quiesce(brief), context.DeadlineExceeded)
		must(t, rt.Barrier(ctx))
		finish.open()
		must(t, rt.Quiesce(ctx))
		assert.EqualValues(t, 5, sum.Load())
		must(t, <-done)
	})
}

func TestASliceOfItemsStaysWhole(t *testing.T) {
	lengths := []int{1, 100, 900, 3, 5000, 2, 200_000, 7}
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var got []int
		h := gex.HandleBatch(rt, "runs", func(_ context.Context, _ int, items []int32) error {
			for len(items) > 0 {
				got, items = append(got, int(items[0])), items[items[0]:]
			}
			return nil
		})
		join(t, ctx, rt)
		var handled gex.Event
		must(t, h.Write(ctx, func(w *gex.Writer[int32]) error {
			for _, n := range lengths {
				w.AddSlice(1-rt.Rank(), slices.Repeat([]int32{int32(n)}, n))
			}
			return nil
		}, handled.Remote()))
		must(t, errors.Join(handled.Wait(ctx), rt.Barrier(ctx)))
		must(t, rt.Endpoint("").Do(ctx, func() { assert.Equal(t, lengths, got) }))
	}, limits(gex.Limits{BufferSize: 4 << 10}))
}

func TestAWritersMistakeLosesNoOtherItem(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		h, sum := handleSum(rt)
		join(t, ctx, rt)
		var kept *gex.Writer[int64]
		own := errors.New("the program's own")
		err := h.Write(ctx, func(w *gex.Writer[int64]) error {
			kept = w
			for _, to := range []int{0, 2, -1, 1} {
				w.Add(to, 1)
			}
			return own
		})
		wantError(t, err, own, gex.ErrUnknownRank, gex.ErrOutcomeUnknown)
		require.NotErrorIs(t, err, gex.ErrNotSent, "a retry would repeat the other items")
		err = h.Write(ctx, func(w *gex.Writer[int64]) error {
			w.Add(rt.Rank(), 100)
			w.Add(2, 1)
			return w.Err() // nothing has left yet
		})
		wantError(t, err, gex.ErrUnknownRank, gex.ErrOutcomeUnknown)
		require.NotErrorIs(t, err, gex.ErrNotSent)
		wantError(t, h.Write(ctx, func(w *gex.Writer[int64]) error { w.Add(2, 1); return w.Err() }), gex.ErrUnknownRank, gex.ErrNotSent)
		err = h.Write(ctx, func(w *gex.Writer[int64]) error {
			w.Add(rt.Rank(), 1000)
			return h.Write(ctx, func(w *gex.Writer[int64]) error { w.Add(2, 1); return nil })
		})
		wantError(t, err, gex.ErrUnknownRank)
		require.NotErrorIs(t, err, gex.ErrNotSent, "that was the inner writer's fate")
		wantError(t, h.Write(ctx, nil), gex.ErrInvalid)
		must(t, h.Write(ctx, func(w *gex.Writer[int64]) error {
			w.Add(0, 10)
			kept.Add(0, 1000)
			w.Add(1, 10)
			return nil
		}))
		wantError(t, kept.Err(), gex.ErrInvalid)
		wantError(t, rt.Quiesce(ctx), gex.ErrInvalid)
		assert.EqualValues(t, 1122, sum.Load())
	}, silent)
}

func TestItemTypesAreChecked(t *testing.T) {
	run(t, 1, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		largest := gex.HandleBatch(rt, "largest", func(context.Context, int, [][512]byte) error { return nil })
		must(t, errors.Join(largest.Write(ctx, func(w *gex.Writer[[512]byte]) error { w.Add(0, [512]byte{}); return nil }), rt.Quiesce(ctx)))
		for name, use := range map[string]func() error{
			"pointer": func() error {
				return gex.HandleBatch[*int](rt, "pointer", nil).Write(ctx, func(w *gex.Writer[*int]) error { w.Add(0, new(1)); return nil })
			},
			"empty": func() error {
				return gex.HandleBatch[none](rt, "empty", nil).Write(ctx, func(w *gex.Writer[none]) error { w.Add(0, none{}); return nil })
			},
			"large": func() error {
				return gex.HandleBatch[[1 << 17]byte](rt, "large", nil).Write(ctx, func(w *gex.Writer[[1 << 17]byte]) error {
					w.Add(0, [1 << 17]byte{1})
					w.Add(7, [1 << 17]byte{1})
					return nil
				})
			},
			"answer": func() error {
				return gex.HandleQuery[int, string](rt, "answer", nil).Ask(ctx, func(a *gex.Asker[int, string]) error { a.Add(0, 1, nil); return nil })
			},
		} {
			require.ErrorIs(t, use(), gex.ErrInvalid, name)
			require.ErrorIs(t, rt.Quiesce(ctx), gex.ErrInvalid, name)
		}
	}, limits(tiny), silent)
}

func TestAPeerThatDiesInMidBatchCostsOnlyItsOwnItems(t *testing.T) {
	const n = 50_000
	everywhere(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		h, sum := handleSum(rt)
		double := handleDouble(rt)
		die := gex.Handle(rt, "die", func(context.Context, gex.Message[none]) error { go rt.Abort(nil); return nil })
		// A barrier would not do, since rank 2 could still be in it when rank 1 dies.
		var joined atomic.Int64
		ready := gex.Handle(rt, "ready", func(context.Context, gex.Message[none]) error { joined.Add(1); return nil })
		join(t, ctx, rt)
		must(t, ready.Send(ctx, 0, none{}, nil))
		await(t, ctx, "every rank", func() bool { return rt.Rank() != 0 || joined.Load() == 3 })
		defer rt.Abort(nil)
		switch rt.Rank() {
		case 1:
			await(t, ctx, "the end", func() bool { return rt.Flush(ctx) != nil })
			return
		case 2:
			for down := range rt.PeerDown(ctx) {
				if down.Rank == 0 {
					break
				}
			}
			assert.EqualValues(t, n, sum.Load())
			return
		}
		answers := make([]int, n)
		wantDown(t, double.Ask(ctx, func(a *gex.Asker[int, int]) error {
			wantDown(t, h.Write(ctx, func(w *gex.Writer[int64]) error {
				for i := range n {
					if i == n/2 {
						must(t, die.Send(ctx, 1, none{}, nil))
						wantDown(t, <-rt.PeerDown(ctx), 1)
					}
					w.Add(1, 1)
					w.Add(2, 1)
					a.Add(1, i, nil)
					a.Add(2, i, &answers[i])
				}
				return nil
			}), 1)
			a.Add(2, 0, nil) // its answer follows the items
			return nil
		}), 1)
		for i, answer := range answers {
			if answer != 2*i {
				t.Fatalf("answer %d is %d", i, answer)
			}
		}
	}, gextest.MayFail(0, 1, 2), silent)
}

func TestAZeroWriterRefusesAnItemOfAnySize(t *testing.T) {
	type huge [1 << 20]byte
	item := huge(slices.Repeat([]byte{0xFF}, len(huge{})))
	var w gex.Writer[huge]
	var a gex.Asker[huge, int]
	w.Add(0, item)
	a.Add(0, item, new(int))
	runtime.GC() // it would find the heap overwritten
	wantError(t, w.Err(), gex.ErrInvalid, gex.ErrNotSent)
	wantError(t, a.Err(), gex.ErrInvalid, gex.ErrNotSent)
}

func TestItemsAreBatchedThoughRanksOutnumberBuffers(t *testing.T) {
	const ranks, n = 3, 200
	run(t, ranks, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var batches, queries int
		h := gex.HandleBatch(rt, "batches", func(context.Context, int, []int64) error { batches++; return nil })
		q := gex.HandleQuery(rt, "queries", func(_ context.Context, _ int, _, _ []int64) error { queries++; return nil })
		join(t, ctx, rt)
		must(t, h.Write(ctx, func(w *gex.Writer[int64]) error {
			return q.Ask(ctx, func(a *gex.Asker[int64, int64]) error {
				for i := range ranks * n {
					w.Add(i%ranks, 0)
					a.Add(i%ranks, 0, nil)
				}
				return nil
			})
		}))
		must(t, rt.Quiesce(ctx))
		assert.Less(t, max(batches, queries), ranks*n/20)
	}, limits(tiny))
}

func TestALargeSliceCutsNoOtherRanksBatchShort(t *testing.T) {
	run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var lengths []int
		h := gex.HandleBatch(rt, "lengths", func(_ context.Context, _ int, items []byte) error {
			lengths = append(lengths, len(items))
			return nil
		})
		join(t, ctx, rt)
		if rt.Rank() == 0 {
			must(t, h.Write(ctx, func(w *gex.Writer[byte]) error {
				for range 2 {
					w.Add(0, 0)
					w.Add(1, 0)
					w.AddSlice(1, make([]byte, 5000))
					w.AddSlice(1, make([]byte, 5000))
				}
				return nil
			}))
		}
		must(t, rt.Quiesce(ctx))
		assert.Equal(t, [][]int{{2}, {1, 5000, 5000, 1, 5000, 5000}}[rt.Rank()], lengths)
	}, limits(gex.Limits{BufferSize: 4 << 10}))
}

func TestACancelledWriteDeliversAPrefixAndLeavesNothingPending(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		next := 0
		h := gex.HandleBatch(rt, "prefix", func(_ context.Context, _ int, items []int) error {
			for _, item := range items {
				assert.Equal(t, next, item)
				next++
			}
			return nil
		})
		join(t, ctx, rt)
		brief, cancel := context.WithCancel(ctx)
		defer cancel()
		var handled gex.Event
		wantError(t, h.Write(brief, func(w *gex.Writer[int]) error {
			for i := range 2000 {
				if i == 1000 {
					cancel()
				}
				w.Add(1-rt.Rank(), i)
			}
			return nil
		}, handled.Remote()), context.Canceled, gex.ErrOutcomeUnknown)
		wantError(t, handled.Wait(ctx), context.Canceled, gex.ErrOutcomeUnknown)
		wantError(t, h.Write(brief, func(w *gex.Writer[int]) error { w.Add(0, -1); return nil }), context.Canceled, gex.ErrNotSent)
		must(t, rt.Quiesce(ctx))
		assert.InDelta(t, 900, next, 100)
	}, limits(tiny))
}
