package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/activemsg/activemsg/gex"
)

const (
	window    = 64 // asynchronous transfers under way at once
	pieceSize = 256
)

// onSegment is drive for an f that works on a segment of the peer. The peer
// calls before and after, unless they are nil, with the segment's bytes.
func (s *session) onSegment(ctx context.Context, size int, before func([]byte), f func(gex.Ref) (float64, error), after func([]byte) error) (float64, error) {
	owner, mine := s.rt.Rank() == s.peer, 0
	if owner {
		mine = size
	}
	seg, refs, err := s.rt.World().Alloc(ctx, mine)
	if err != nil {
		return 0, err
	}
	if owner && before != nil {
		before(seg.Bytes())
	}
	value, err := s.drive(ctx, func() (float64, error) {
		// Mapping would otherwise go on in the background of the warm-up.
		if err := s.rt.Map(ctx, refs[s.peer]); err != nil && !errors.Is(err, gex.ErrNotMapped) {
			return 0, err
		}
		return f(refs[s.peer])
	})
	if err == nil && owner && after != nil {
		err = after(seg.Bytes())
	}
	return value, errors.Join(err, seg.Free())
}

// windowed starts n operations, and waits for ev after each window of them.
func windowed(ctx context.Context, ev *gex.Event, n int, start func(i int) error) error {
	for i := range n {
		if err := start(i); err != nil {
			return err
		}
		if i%window == window-1 {
			if err := ev.Wait(ctx); err != nil {
				return err
			}
		}
	}
	return ev.Wait(ctx)
}

// transferRate returns the GB/s of transfers, up to their remote completion.
func (s *session) transferRate(ctx context.Context, size int, start func(gex.Completion) error) (float64, error) {
	var ev gex.Event
	each, err := timed(s.opts.duration, func(n int) error {
		return windowed(ctx, &ev, n, func(int) error { return start(ev.Remote()) })
	})
	return float64(size) / each / 1e9, err
}

func (s *session) longBandwidth(ctx context.Context, size int) (float64, error) {
	return s.onSegment(ctx, size, nil, func(dst gex.Ref) (float64, error) {
		var ev gex.Event
		st, payload := s.stream, pattern(size)
		each, err := timed(s.opts.duration, func(n int) error {
			err := windowed(ctx, &ev, n, func(i int) error {
				return st.counted[0].SendLongAsync(ctx, dst, uint64(i), payload, ev.Local())
			})
			if err != nil {
				return err
			}
			return st.settle(ctx, 1, n, size)
		})
		return float64(size) / each / 1e9, err
	}, holdsPattern)
}

func (s *session) putBandwidth(ctx context.Context, size int) (float64, error) {
	return s.onSegment(ctx, size, nil, func(dst gex.Ref) (float64, error) {
		src := pattern(size)
		return s.transferRate(ctx, size, func(done gex.Completion) error { return s.rt.PutAsync(ctx, dst, src, done) })
	}, holdsPattern)
}

func (s *session) getBandwidth(ctx context.Context, size int) (float64, error) {
	return s.onSegment(ctx, size, func(b []byte) { copy(b, pattern(size)) }, func(src gex.Ref) (float64, error) {
		dst := make([]byte, size)
		value, err := s.transferRate(ctx, size, func(done gex.Completion) error { return s.rt.GetAsync(ctx, dst, src, done) })
		if err != nil {
			return 0, err
		}
		return value, holdsPattern(dst)
	}, nil)
}

// listBandwidth leaves a gap after each piece, on both sides, so none can merge.
func (s *session) listBandwidth(ctx context.Context, size int) (float64, error) {
	var pieces []gex.Piece
	for off := 0; off < size; off += pieceSize {
		pieces = append(pieces, gex.Piece{Offset: 2 * off, Len: min(pieceSize, size-off)})
	}
	return s.onSegment(ctx, 2*size, nil, func(ref gex.Ref) (float64, error) {
		whole, parts := pattern(2*size), make([][]byte, len(pieces))
		for i, p := range pieces {
			parts[i] = whole[p.Offset:][:p.Len]
		}
		dst, src := ref.List(pieces), gex.List(parts...)
		return s.transferRate(ctx, size, func(done gex.Completion) error { return s.rt.PutVAsync(ctx, dst, src, done) })
	}, func(b []byte) error {
		for i, got := range b {
			var want byte
			if n := i / (2 * pieceSize); i < pieces[n].Offset+pieces[n].Len {
				want = patternAt(i)
			}
			if got != want {
				return fmt.Errorf("%w: byte %d is %d, want %d", errDamaged, i, got, want)
			}
		}
		return nil
	})
}

func (s *session) fetchAddLatency(ctx context.Context, size int) (float64, error) {
	return s.onSegment(ctx, size, nil, func(ref gex.Ref) (float64, error) {
		counter, want := gex.AtomicsAt[int64](s.rt, ref), int64(0)
		each, err := timed(s.opts.duration, repeat(func() error {
			old, err := counter.Add(ctx, 0, 1)
			if err == nil && old != want {
				return fmt.Errorf("%w: the counter is %d, want %d", errDamaged, old, want)
			}
			want++
			return err
		}))
		return each * 1e6, err
	}, nil)
}
