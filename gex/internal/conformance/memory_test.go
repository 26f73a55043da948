package conformance

import (
	"bytes"
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/internal/race"
	"github.com/activemsg/activemsg/internal/segment"
)

// forge returns r as a program that alters its bytes would have it.
func forge(r gex.Ref, alter func(*segment.Ref)) gex.Ref {
	refs := []gex.Ref{r}
	b, _ := gex.View[byte](refs)
	inner, _ := gex.View[segment.Ref](b)
	alter(&inner[0])
	return refs[0]
}

func TestBadAccessesWriteNothing(t *testing.T) {
	const size = 4096 // several fragments
	eachRig(t, rigConfig{Config: gex.Config{Limits: tiny}}, func(r *rig) {
		r.b.handle(func(context.Context, gex.Message[int]) error { panic("a refused message was handled") })
		r.bothKinds(func(newSegment func(int, ...gex.SegmentOption) *gex.Segment) {
			s, fixed, freed := newSegment(size), newSegment(size, gex.ReadOnly()), newSegment(size)
			require.NoError(r, freed.Free())
			ref, src := s.Ref(), noise(1, size)
			for name, c := range map[string]struct {
				ref  gex.Ref
				want error
			}{
				"past the end":     {ref.Slice(1, size), gex.ErrOutOfRange},
				"negative":         {ref.Slice(-1, size), gex.ErrOutOfRange},
				"wrapping":         {ref.Slice(math.MaxInt, size), gex.ErrOutOfRange},
				"forged offset":    {forge(ref, func(r *segment.Ref) { r.Off = size - 4 }), gex.ErrOutOfRange},
				"forged wrap":      {forge(ref, func(r *segment.Ref) { r.Off = math.MaxUint64 - 7 }), gex.ErrOutOfRange},
				"forged key":       {forge(ref, func(r *segment.Ref) { r.Key += 2 }), gex.ErrStaleReference},
				"forged slot":      {forge(ref, func(r *segment.Ref) { r.Tag += 5000 }), gex.ErrStaleReference},
				"forged rank":      {forge(ref, func(r *segment.Ref) { r.Rank = 0 }), gex.ErrStaleReference},
				"no such rank":     {forge(ref, func(r *segment.Ref) { r.Rank = -1 }), gex.ErrStaleReference},
				"zero":             {gex.Ref{}, gex.ErrStaleReference},
				"freed":            {freed.Ref(), gex.ErrStaleReference},
				"read-only":        {fixed.Ref(), gex.ErrReadOnly},
				"forged, writable": {forge(fixed.Ref(), func(r *segment.Ref) { r.Tag &^= 1 << 30 }), gex.ErrReadOnly},
			} {
				var done gex.Event
				require.ErrorIs(r, r.a.Put(r.ctx, c.ref, src), c.want, name)
				require.ErrorIs(r, r.a.PutV(r.ctx, c.ref.List([]gex.Piece{{Offset: 0, Len: 2}}), gex.List(src[:2])), c.want, name)
				_ = r.a.PutAsync(r.ctx, c.ref, src, done.Remote())
				require.ErrorIs(r, done.Wait(r.ctx), c.want, name)
				for _, n := range []int{8, size} { // in the message, and ahead of it
					_ = r.a.note.SendLongAsync(r.ctx, c.ref.Slice(0, n), 0, src[:n], done.Remote())
					err := done.Wait(r.ctx)
					require.ErrorIs(r, err, c.want, name)
					require.ErrorIs(r, err, gex.ErrNotSent, name)
				}
				require.ErrorIs(r, gex.AtomicsAt[int64](r.a.Runtime, c.ref).Store(r.ctx, 0, 1), c.want, name)
				if !errors.Is(c.want, gex.ErrReadOnly) {
					require.ErrorIs(r, r.a.Get(r.ctx, src, c.ref), c.want, name)
				}
			}
			for want, errs := range map[error][]error{
				gex.ErrInvalid: {
					r.a.Put(r.ctx, ref, src[1:]),
					r.a.GetV(r.ctx, gex.List(src[:5], src[:5]), ref.Strided(3, 4, 3)),
					r.a.PutV(r.ctx, ref.Strided(4, 3, 2), gex.List(src[:8])),
					r.a.PutV(r.ctx, ref.Strided(4, 4, 2), gex.Strided(src, 4, -4, 2)),
					r.a.note.SendV(r.ctx, 1, 0, gex.Strided(src, -1, 4, 2)),
					errorOf(gex.AtomicsAt[float32](r.a.Runtime, ref).Xor(r.ctx, 0, 1)),
					gex.AtomicsAt[int32](r.a.Runtime, ref).Async(r.ctx, 99, 0, 1, nil),
				},
				gex.ErrOutOfRange: {
					r.a.Put(r.ctx, ref.Slice(0, 8), src[:9]),
					r.a.PutV(r.ctx, ref.List([]gex.Piece{{Offset: 0, Len: 2000}, {Offset: size, Len: 1}}), gex.List(src[:2001])),
					r.a.PutV(r.ctx, ref.Strided(1, 1<<62, 5), gex.List(src[:5])),
					r.a.PutV(r.ctx, ref.Strided(1, 2, 5), gex.Strided(src, 1, 1<<62, 5)),
					gex.AtomicsAt[int64](r.a.Runtime, ref).Store(r.ctx, size/8, 1),
					gex.AtomicsAt[int64](r.a.Runtime, ref).Store(r.ctx, 1<<61, 1),
				},
				gex.ErrMisaligned: {
					gex.AtomicsAt[int64](r.a.Runtime, ref.Slice(4, 8)).Store(r.ctx, 0, 1),
					gex.AtomicsAt[float32](r.b.Runtime, ref.Slice(2, 4)).Store(r.ctx, 0, 1),
				},
			} {
				for i, err := range errs {
					require.ErrorIs(r, err, want, "case %d", i)
				}
			}
			r.same(make([]byte, size), s.Bytes(), "the segment")
			r.same(make([]byte, size), fixed.Bytes(), "the read-only segment")
			r.same(noise(1, size), src, "the gets' destination")

			require.NoError(r, r.b.Put(r.ctx, fixed.Ref(), src), "its owner may write it")
			got := make([]byte, size)
			require.NoError(r, r.a.Get(r.ctx, got, fixed.Ref()))
			r.same(src, got, "a get from the read-only segment")
		})
	})
}

func TestAnErrorThatNobodyHearsFailsQuiesce(t *testing.T) {
	eachStrategy(t, func(t *testing.T, strategy string) {
		runRig(t, rigConfig{Config: gex.Config{Long: strategy}}, func(r *rig) {
			s := r.expose(8)
			require.NoError(r, s.Free())
			require.NoError(r, r.a.PutAsync(r.ctx, s.Ref(), make([]byte, 8)))
			require.ErrorIs(r, r.quiesce(), gex.ErrStaleReference)
			err := r.a.note.SendLong(r.ctx, s.Ref(), 0, make([]byte, 8))
			require.ErrorIs(r, errors.Join(err, r.quiesce()), gex.ErrStaleReference)
			require.NoError(r, r.quiesce())
		})
	})
}

func TestExposedTwiceFreedTwice(t *testing.T) {
	eachRig(t, rigConfig{}, func(r *rig) {
		first := r.expose(2)
		second, err := r.b.Expose(first.Bytes())
		require.NoError(r, err)
		require.NoError(r, first.Free())
		require.NoError(r, r.a.Put(r.ctx, first.Ref(), []byte("ok")))
		require.NoError(r, second.Free())
		require.ErrorIs(r, r.a.Put(r.ctx, first.Ref(), []byte("no")), gex.ErrStaleReference)
		require.ErrorIs(r, first.Free(), gex.ErrStaleReference)
		require.Equal(r, "ok", string(first.Bytes()))
	})
}

func TestFreeDuringPuts(t *testing.T) {
	const size = 1 << 20
	eachRig(t, rigConfig{}, func(r *rig) {
		r.bothKinds(func(newSegment func(int, ...gex.SegmentOption) *gex.Segment) {
			old, src := newSegment(size), noise(1, size)
			started, ended := make(chan struct{}), make(chan error)
			go func() {
				err := r.a.Put(r.ctx, old.Ref(), src)
				for close(started); err == nil; {
					err = r.a.Put(r.ctx, old.Ref(), src)
				}
				ended <- err
			}()
			<-started
			require.NoError(r, old.Free())
			scribble(old.Bytes())
			next := newSegment(size)
			require.ErrorIs(r, <-ended, gex.ErrStaleReference)
			require.ErrorIs(r, r.a.Put(r.ctx, old.Ref(), src), gex.ErrStaleReference)
			scribble(old.Bytes())
			r.same(make([]byte, size), next.Bytes(), "the new segment")
			require.NoError(r, next.Free())
			r.until("a has unmapped both", func() bool { return r.a.memory().Mappings == 0 })
		})
	})
}

func TestFreeWaitsForNoStalledPeer(t *testing.T) {
	size := severalFragments
	eachRig(t, stallable(gex.Config{}), func(r *rig) {
		var done gex.Event
		s, buf := r.expose(size), noise(1, size)
		stalled := r.stallAfter(r.a, size/3)
		require.NoError(r, r.a.PutAsync(r.ctx, s.Ref(), buf, done.Remote()))
		<-stalled.Done()
		require.NoError(r, s.Free())
		clear(s.Bytes())
		r.a.resume()
		require.ErrorIs(r, done.Wait(r.ctx), gex.ErrStaleReference)
		r.same(make([]byte, size), s.Bytes(), "the freed slice")

		s = r.expose(size)
		stalled = r.stallAfter(r.b, size/3)
		require.NoError(r, r.a.GetAsync(r.ctx, buf, s.Ref(), done.Remote()))
		<-stalled.Done()
		require.NoError(r, s.Free())
		scribble(s.Bytes())
		r.b.resume()
		require.ErrorIs(r, done.Wait(r.ctx), gex.ErrStaleReference)
		require.Equal(r, -1, bytes.IndexByte(buf, 0xFF), "the slice was read after Free")
	})
}

func TestCancelledTransfersLetGoOfTheirBuffers(t *testing.T) {
	size := severalFragments
	test := func(r *rig) {
		s, data := r.expose(size), noise(1, size)
		for _, part := range []int{0, size / 3} {
			copy(s.Bytes(), data)
			buf := make([]byte, size)
			stalled := r.stallAfter(r.b, part+1+8)
			err := r.a.Get(stalled, buf, s.Ref())
			require.ErrorIs(r, err, context.Canceled)
			scribble(buf)
			r.b.resume()
			require.NoError(r, r.a.Flush(r.ctx, 1))
			require.Equal(r, size, bytes.Count(buf, []byte{0xFF}), "the destination was written after Get returned")

			copy(buf, data)
			clear(s.Bytes())
			err = r.a.Put(r.stallAfter(r.a, part+1+8), s.Ref(), buf)
			require.ErrorIs(r, err, context.Canceled)
			scribble(buf)
			r.a.resume()
			require.NoError(r, r.a.Flush(r.ctx, 1))
			require.Equal(r, -1, bytes.IndexByte(s.Bytes(), 0xFF), "the source was read after Put returned")
			clear(s.Bytes())
			require.NoError(r, r.quiesce())
			r.same(make([]byte, size), s.Bytes(), "the segment after Flush")
		}
	}
	eachRig(t, stallable(gex.Config{}), test)
	t.Run("lanes", func(t *testing.T) {
		t.Run("tcp", func(t *testing.T) { runRig(t, stallable(gex.Config{Lanes: 3}), test) })
	})
}

func TestAccessesEndWhenTheOwnerDoes(t *testing.T) {
	size := severalFragments
	eachRig(t, stallable(gex.Config{}, gextest.MayFail(1)), func(r *rig) {
		mapped, served := r.alloc(size), r.expose(size)
		var events [4]gex.Event
		stalled := r.stallAfter(r.b, size/3)
		require.NoError(r, r.a.GetAsync(r.ctx, make([]byte, size), served.Ref(), events[0].Local()))
		<-stalled.Done()
		require.NoError(r, r.a.PutAsync(r.ctx, served.Ref().Slice(size-8, 8), make([]byte, 8), events[1].Remote()))
		require.NoError(r, gex.AtomicsAt[int32](r.a.Runtime, served.Ref()).Async(r.ctx, gex.AtomicLoad, size/4-4, 0, nil, events[2].Remote()))
		r.b.handle(func(context.Context, gex.Message[int]) error { return nil })
		require.NoError(r, r.a.note.SendLongAsync(r.ctx, served.Ref().Slice(size-8, 8), 0, make([]byte, 8), events[3].Remote()))
		r.b.Abort(errors.New("enough"))
		check := func(err error) {
			lost, ok := errors.AsType[*gex.PeerError](err)
			require.True(r, ok && lost.Rank == 1, "%v", err)
		}
		for i := range events {
			check(events[i].Wait(r.ctx))
		}
		r.until("a has unmapped b's segment", func() bool { return r.a.memory().Mappings == 0 })
		check(r.a.Put(r.ctx, mapped.Ref(), make([]byte, size)))
		check(r.a.Get(r.ctx, make([]byte, size), mapped.Ref()))
		check(r.a.note.SendLong(r.ctx, mapped.Ref(), 0, make([]byte, size)))
		require.ErrorIs(r, r.b.Put(r.ctx, mapped.Ref(), make([]byte, size)), gex.ErrClosed)
		require.NoError(r, mapped.Free(), "a deferred Free may follow Close")
		scribble(mapped.Bytes())
	})
}

func TestAccessesFromAPlainHandler(t *testing.T) {
	const size = 100 << 10
	eachStrategy(t, func(t *testing.T, strategy string) {
		runRig(t, rigConfig{Config: gex.Config{Long: strategy, Limits: tiny}}, func(r *rig) {
			r.bothKinds(func(newSegment func(int, ...gex.SegmentOption) *gex.Segment) {
				s, data := newSegment(2*size+8), noise(1, size)
				first, second, word := s.Ref().Slice(0, size), s.Ref().Slice(size, size), gex.AtomicsAt[int64](r.a.Runtime, s.Ref().Slice(2*size, 8))
				var long []byte
				r.b.handle(func(_ context.Context, m gex.Message[int]) error { long = bytes.Clone(m.Payload); return nil })
				r.a.handle(func(ctx context.Context, m gex.Message[int]) error {
					for _, err := range []error{r.a.Put(ctx, first, m.Payload), r.a.Get(ctx, m.Payload, first), word.Store(ctx, 0, 1), r.a.Map(ctx, first)} {
						if !errors.Is(err, gex.ErrWouldDeadlock) {
							return errors.Join(errors.New("a blocking call was not refused"), err)
						}
					}
					defer scribble(m.Payload)
					return errors.Join(r.a.PutAsync(ctx, first, m.Payload), r.a.note.SendLong(ctx, second, 0, m.Payload), word.Async(ctx, gex.AtomicAdd, 0, 7, nil))
				})
				require.NoError(r, r.b.note.Send(r.ctx, 0, 0, data))
				require.NoError(r, r.quiesce())
				r.same(data, s.Bytes()[:size], "the put")
				r.same(data, long, "the long message")
				sum, err := word.Load(r.ctx, 0)
				require.NoError(r, err)
				require.EqualValues(r, 7, sum)
				require.Zero(r, r.a.Stats().Endpoints[0].OverflowBytes)
			})
		})
	})
}

func TestHandlersPutsAreBounded(t *testing.T) {
	eachRig(t, rigConfig{Config: gex.Config{Limits: gex.Limits{MaxOverflow: 64 << 10}}, gated: true}, func(r *rig) {
		s := r.expose(100 << 10)
		r.b.allowance.Store(0) // so no put is answered
		refused := make(chan error, 1)
		r.a.handle(func(ctx context.Context, _ gex.Message[int]) (err error) {
			for i := 0; err == nil && i < 100; i++ {
				err = r.a.PutAsync(ctx, s.Ref().Slice(i<<10, 1<<10), make([]byte, 1<<10))
			}
			refused <- err
			return nil
		})
		require.NoError(r, r.a.note.Send(r.ctx, 0, 0, nil))
		err := <-refused
		r.b.resume()
		require.ErrorIs(r, err, gex.ErrOverflow)
		require.ErrorIs(r, err, gex.ErrNotSent)
	})
}

func TestViews(t *testing.T) {
	type point struct{ X, Y float32 }
	b := gex.Bytes([]float32{1, 2, 3, 4})
	points, err := gex.View[point](b)
	require.NoError(t, err)
	require.Equal(t, []point{{1, 2}, {3, 4}}, points)
	require.ErrorIs(t, errorOf(gex.View[point](b[:9])), gex.ErrInvalid)
	require.ErrorIs(t, errorOf(gex.View[point](b[1:9])), gex.ErrMisaligned)
	require.ErrorIs(t, errorOf(gex.View[string](b)), gex.ErrInvalid)
	require.ErrorIs(t, errorOf(gex.View[byte]([]*int{nil})), gex.ErrInvalid)
}

func TestMappedAccessesAllocateAndSendNothing(t *testing.T) {
	onSharedMemory(t, func(t *testing.T) {
		runRig(t, rigConfig{}, func(r *rig) {
			ref, buf := r.alloc(4096).Ref(), make([]byte, 4096)
			list, pieces := [][]byte{buf[:7], buf[9:10]}, []gex.Piece{{Offset: 3, Len: 8}}
			var done gex.Event
			var errs [6]error
			allocs := testing.AllocsPerRun(200, func() {
				errs = [...]error{
					r.a.Put(r.ctx, ref, buf), r.a.Get(r.ctx, buf, ref), r.a.PutV(r.ctx, ref.List(pieces), gex.List(list...)),
					r.a.PutAsync(r.ctx, ref, buf, done.Remote()), done.Wait(r.ctx),
					errorOf(gex.AtomicsAt[int64](r.a.Runtime, ref).Add(r.ctx, 0, 1)),
				}
			})
			require.NoError(r, errors.Join(errs[:]...))
			require.True(r, allocs == 0 || race.Enabled, "%v allocations", allocs)
			require.Zero(r, r.b.memory().Served)
		})
	})
}

func TestQuiesceWaitsForACancelledPut(t *testing.T) {
	size := severalFragments
	eachRig(t, stallable(gex.Config{}), func(r *rig) {
		s := r.expose(size)
		require.ErrorIs(r, r.a.Put(r.stallAfter(r.a, size/3), s.Ref(), noise(1, size)), context.Canceled)
		// Quiesce's own records may take another way than the rest of the put.
		pending := r.a.Stats().Peers[1].PendingCompletions
		r.a.resume()
		require.EqualValues(r, 1, pending)
		require.NoError(r, r.quiesce())
		require.Zero(r, r.a.Stats().Peers[1].PendingCompletions)
	})
}
