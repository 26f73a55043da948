package main

import (
	"context"
	"fmt"

	"github.com/activemsg/activemsg/gex"
)

// largest returns the largest of the ranks' values.
func (s *session) largest(ctx context.Context, value float64) (float64, error) {
	v := []float64{value}
	err := gex.AllReduce(ctx, s.rt.World(), v, v, gex.Max[float64]())
	return v[0], err
}

// together returns the microseconds that op takes on the slowest rank.
func (s *session) together(ctx context.Context, op func() error) (float64, error) {
	each, err := timedBy(s.opts.duration, func(n int) (float64, error) {
		if err := s.rt.Barrier(ctx); err != nil {
			return 0, err
		}
		took, err := clock(repeat(op), n)
		if err != nil {
			return 0, err
		}
		return s.largest(ctx, took)
	})
	return each * 1e6, err
}

func (s *session) barrier(ctx context.Context, _ int) (float64, error) {
	return s.together(ctx, func() error { return s.rt.Barrier(ctx) })
}

// allReduce rounds the size up to whole elements.
func (s *session) allReduce(ctx context.Context, size int) (float64, error) {
	world, sum, ranks := s.rt.World(), gex.Sum[float64](), s.rt.Size()
	src, dst := make([]float64, (size+7)/8), make([]float64, (size+7)/8)
	for i := range src {
		src[i] = float64(i + s.rt.Rank())
	}
	value, err := s.together(ctx, func() error { return gex.AllReduce(ctx, world, dst, src, sum) })
	if err != nil {
		return 0, err
	}
	for i, got := range dst {
		if want := float64(i*ranks + ranks*(ranks-1)/2); got != want {
			return 0, fmt.Errorf("%w: element %d is %v, want %v", errDamaged, i, got, want)
		}
	}
	return value, nil
}

func (s *session) broadcast(ctx context.Context, size int) (float64, error) {
	world, buf := s.rt.World(), pattern(size)
	if s.rt.Rank() != 0 {
		clear(buf)
	}
	value, err := s.together(ctx, func() error { return gex.Broadcast(ctx, world, buf, 0) })
	if err != nil {
		return 0, err
	}
	return value, checkPattern(buf, size)
}

func (s *session) allToAll(ctx context.Context, size int) (float64, error) {
	world, me := s.rt.World(), s.rt.Rank()
	content := func(from, to, i int) byte { return patternAt(i + 3*from + 17*to) }
	src, dst := make([]byte, size*s.rt.Size()), make([]byte, size*s.rt.Size())
	for i := range src {
		src[i] = content(me, i/size, i%size)
	}
	value, err := s.together(ctx, func() error { return gex.AllToAll(ctx, world, dst, src) })
	if err != nil {
		return 0, err
	}
	for i, got := range dst {
		if got != content(i/size, me, i%size) {
			return 0, fmt.Errorf("%w: byte %d from rank %d differs", errDamaged, i%size, i/size)
		}
	}
	return value, nil
}
