package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

func TestLongMessagesKeepTheirOrder(t *testing.T) {
	sizes := []int{0, 300 << 10, 1, 1024, 1025, 40 << 10, 7}
	eachStrategy(t, func(t *testing.T, strategy string) {
		cfg := gex.Config{Long: strategy, Lanes: 2, Limits: gex.Limits{FragmentSize: 16 << 10, MaxReverseGets: 2}}
		runRig(t, rigConfig{Config: cfg}, func(r *rig) {
			const room, count = 300 << 10, 4 * 7
			r.bothKinds(func(newSegment func(int, ...gex.SegmentOption) *gex.Segment) {
				s, next := newSegment(count*room), 0
				r.b.handle(func(_ context.Context, m gex.Message[int]) error {
					i, size := m.Header, sizes[m.Header%7]
					if next++; i != next-1 || !bytes.Equal(m.Payload, noise(i, size)) {
						return fmt.Errorf("message %d came as number %d, with %d bytes of %d", i, next-1, len(m.Payload), size)
					}
					if i%4 != 3 && size > 0 && &m.Payload[0] != &s.Bytes()[i*room] {
						return fmt.Errorf("message %d was not handled in place", i)
					}
					return nil
				})
				var done gex.Event
				for i := range count {
					data := noise(i, sizes[i%7])
					dst, halves := s.Ref().Slice(i*room, len(data)), gex.List(data[:len(data)/2], data[len(data)/2:])
					switch i % 4 {
					case 0:
						require.NoError(r, r.a.note.SendLong(r.ctx, dst, i, data))
						scribble(data)
					case 1:
						require.NoError(r, r.a.note.SendLongAsync(r.ctx, dst, i, data, done.Remote(), gex.OnLocal(func(error) { scribble(data) })))
					case 2:
						require.NoError(r, r.a.note.SendLongVAsync(r.ctx, dst.Strided(1, 1, len(data)), i, halves, done.Local()))
					case 3:
						require.NoError(r, r.a.note.SendVAsync(r.ctx, 1, i, halves, done.Remote()))
					}
				}
				require.NoError(r, done.Wait(r.ctx))
				require.NoError(r, r.quiesce())
				require.Equal(r, count, next)
			})
			m := r.a.memory()
			require.Zero(r, m.Segments, "every loan has been taken back")
			require.LessOrEqual(r, r.b.memory().PeakReverseGets, 2)
			used := [3]bool{m.LongOrdered > 0, m.LongPut > 0, m.LongGet > 0}
			require.Equal(r, map[string][3]bool{
				"auto": {true, transportOf(t) != "unix", false}, "ordered": {true, false, false}, "put": {false, true, false},
				"get": {false, true, true}, // a list is put
			}[strategy], used)
		})
	})
}

// The link takes nothing until all are queued, so the count does not hang on timing.
func TestSmallLongMessagesAreBatched(t *testing.T) {
	const n = 200
	eachRig(t, rigConfig{gated: true}, func(r *rig) {
		r.b.handle(ignore[int])
		for _, size := range []int{8, 4 << 10} {
			s, data := r.expose(n*size), noise(1, n*size)
			before := r.a.Stats().Peers[1].Batches
			r.a.allowance.Store(0)
			for i := range n {
				must(r.T, r.a.note.SendLong(r.ctx, s.Ref().Slice(i*size, size), i, data[i*size:][:size]))
			}
			r.a.resume()
			require.NoError(r, r.quiesce())
			r.same(data, s.Bytes(), "the segment")
			peer := r.a.Stats().Peers[1]
			require.Less(r, peer.Batches-before, uint64(n/10))
			require.Zero(r, peer.Fragments)
		}
	})
}

func TestAConcurrentHandlersPayloadLandsBeforeLaterMessagesAreHandled(t *testing.T) {
	const n = 100
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		memory := make([]byte, n)
		var landed *gex.Handler[none]
		if rt.Rank() == 0 { // which cannot know how rank 1 runs it
			landed = gex.Handle[none](rt, "landed", nil)
		} else {
			landed = gex.Handle(rt, "landed", ignore[none], gex.Concurrent())
		}
		look := gex.Handle(rt, "look", func(_ context.Context, m gex.Message[int]) error { return intact(memory[m.Header:][:1], m.Header, 1) })
		join(t, ctx, rt)
		s, err := rt.Expose(memory)
		must(t, err)
		refs := make([]gex.Ref, 2)
		must(t, gex.AllGather(ctx, rt.World(), refs, []gex.Ref{s.Ref()}))
		for i := range n * (1 - rt.Rank()) {
			must(t, errors.Join(landed.SendLong(ctx, refs[1].Slice(i, 1), none{}, fill(i, 1)), look.Send(ctx, 1, i, nil)))
		}
	})
}

func TestMaxPayloadDoesNotBindLongMessages(t *testing.T) {
	runRig(t, rigConfig{Config: gex.Config{Limits: gex.Limits{MaxPayload: 1}}}, func(r *rig) {
		s := r.expose(100)
		r.b.handle(ignore[int])
		require.NoError(r, errors.Join(r.a.note.SendLong(r.ctx, s.Ref(), 0, noise(1, 100)), r.quiesce()))
		r.same(noise(1, 100), s.Bytes(), "the segment")
	})
}

func TestReverseGetsAreBounded(t *testing.T) {
	cfg := gex.Config{Long: "get", Limits: gex.Limits{MaxReverseGets: 3}}
	eachRig(t, rigConfig{Config: cfg, gated: true}, func(r *rig) {
		s, handled := r.expose(20*100), 0
		r.b.handle(func(context.Context, gex.Message[int]) error { handled++; return nil })
		r.b.allowance.Store(0)
		var done gex.Event
		for i := range 20 {
			require.NoError(r, r.a.note.SendLongAsync(r.ctx, s.Ref().Slice(100*i, 100), i, noise(i, 100), done.Remote()))
		}
		r.until("the getter is at its limit", func() bool { return r.b.memory().ReverseGets >= 3 })
		r.b.resume()
		require.NoError(r, done.Wait(r.ctx))
		require.Equal(r, [2]int{20, 3}, [2]int{handled, r.b.memory().PeakReverseGets})
	})
}

func TestAMappedSourceIsFetchedByItsTarget(t *testing.T) {
	const size = 1 << 20
	onSharedMemory(t, func(t *testing.T) {
		runRig(t, rigConfig{}, func(r *rig) {
			source, err := r.a.Alloc(8 + size)
			require.NoError(r, err)
			require.NoError(r, r.b.Map(r.ctx, source.Ref()))
			data, dst := source.Bytes()[8:], r.expose(size)
			copy(data, noise(1, size))
			r.b.handle(func(context.Context, gex.Message[int]) error { return dst.Free() })
			var done gex.Event
			require.NoError(r, r.a.note.SendLongAsync(r.ctx, dst.Ref(), 0, data, done.Remote()))
			require.NoError(r, done.Wait(r.ctx))
			r.same(data, dst.Bytes(), "the payload")
			require.EqualValues(r, size, r.b.memory().DirectBytes)
		})
	})
}

func TestACancelledLongMessageIsNotHandled(t *testing.T) {
	size := severalFragments
	eachStrategy(t, func(t *testing.T, strategy string) {
		runRig(t, stallable(gex.Config{Long: strategy}), func(r *rig) {
			s, data := r.expose(size), noise(1, size)
			var handled []int
			r.b.handle(func(_ context.Context, m gex.Message[int]) error { handled = append(handled, m.Header); return nil })
			err := r.a.note.SendLong(r.stallAfter(r.a, size/3), s.Ref(), 1, data)
			require.ErrorIs(r, err, context.Canceled)
			require.ErrorIs(r, err, gex.ErrNotSent)
			scribble(data)
			require.NoError(r, r.a.note.Send(r.ctx, 1, 2, nil))
			r.a.resume()
			require.NoError(r, r.quiesce())
			require.Equal(r, []int{2}, handled)
			require.Equal(r, -1, bytes.IndexByte(s.Bytes(), 0xFF), "the payload was read after SendLong returned")
			require.Zero(r, r.a.memory().Segments)
		})
	})
}

// Cancelling takes the source away from a reverse get, which then fails as well.
func TestACancelledLongMessageReportsItsContext(t *testing.T) {
	const senders, size = 16, 16 << 10
	runRig(t, rigConfig{Config: gex.Config{Long: "get"}}, func(r *rig) {
		s, data := r.expose(senders*size), noise(1, size)
		r.b.handle(ignore[int])
		failures := make([]error, senders)
		inParallel(senders, func(i int) {
			for n := range scale(40, 2000) {
				ctx, cancel := context.WithTimeout(r.ctx, time.Duration(n%40)*50*time.Microsecond)
				err := r.a.note.SendLong(ctx, s.Ref().Slice(i*size, size), 0, data)
				if cancel(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
					failures[i] = err
				}
			}
		})
		require.NoError(r, errors.Join(failures...))
		require.NoError(r, r.quiesce())
		require.Zero(r, r.a.memory().Segments)
	})
}

func TestALongPayloadOutlivesFreeInItsHandler(t *testing.T) {
	eachRig(t, rigConfig{}, func(r *rig) {
		s := r.alloc(5)
		var seen string
		r.b.handle(func(_ context.Context, m gex.Message[int]) error {
			defer func() { seen = string(m.Payload) }()
			return s.Free()
		})
		require.NoError(r, r.a.note.SendLong(r.ctx, s.Ref(), 0, []byte("hello")))
		require.NoError(r, r.quiesce())
		require.Equal(r, "hello", seen)
		require.Equal(r, make([]byte, 5), s.Bytes(), "the pages went when the handler returned")
	})
}

// With enough senders, every completion would be one of theirs, and all would hang.
func TestALongMessageDoesNotWaitForItsOwnCompletion(t *testing.T) {
	const limit = 1 << 15 // of completions with one peer
	// A ring would take the answers that are to be held back.
	runRig(t, rigConfig{gated: true, options: []gextest.Option{gextest.Transport("unix")}}, func(r *rig) {
		s := r.expose(16)
		r.b.handle(ignore[int])
		words := gex.AtomicsAt[int64](r.a.Runtime, s.Ref())
		require.NoError(r, words.Store(r.ctx, 0, 0))
		r.b.allowance.Store(0)
		for range limit - 1 {
			must(r.T, words.Async(r.ctx, gex.AtomicAdd, 0, 1, nil))
		}
		var done gex.Event
		err := r.a.note.SendLongAsync(r.ctx, s.Ref().Slice(8, 8), 0, make([]byte, 8), done.Remote())
		r.b.resume()
		require.NoError(r, err)
		require.NoError(r, done.Wait(r.ctx))
	})
}

// cancelledBy is a context that ends once it has seen a byte change.
type cancelledBy struct {
	context.Context
	flag *byte
}

func (c cancelledBy) Err() error {
	if *c.flag != 0 {
		return context.Canceled
	}
	return nil
}

func TestACopyThatIsCutShortHasOneFate(t *testing.T) {
	const size = 2 << 20
	runRig(t, rigConfig{}, func(r *rig) {
		s, err := r.a.Alloc(size)
		require.NoError(r, err)
		ctx := cancelledBy{r.ctx, &s.Bytes()[0]}
		err = r.a.note.SendLong(ctx, s.Ref(), 0, noise(1, size))
		wantError(r.T, err, context.Canceled, gex.ErrNotSent)
		require.NotErrorIs(r, err, gex.ErrOutcomeUnknown)
		clear(s.Bytes())
		wantError(r.T, r.a.Put(ctx, s.Ref(), noise(1, size)), context.Canceled, gex.ErrOutcomeUnknown)
	})
}
