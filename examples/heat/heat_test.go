package main

import (
	"context"
	"image/png"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

func solveWith(t *testing.T, ranks int, p problem, options ...gextest.Option) (first result) {
	gextest.Run(t, ranks, func(ctx context.Context, rt *gex.Runtime) error {
		s := newSolver(rt, p)
		if err := rt.Join(ctx); err != nil {
			return err
		}
		r, err := s.solve(ctx)
		if rt.Rank() == 0 {
			first = r
		}
		return err
	}, options...)
	return first
}

func TestSameBitsWithAnyRanks(t *testing.T) {
	p := problem{size: 17, steps: 1000, tolerance: 1.5e-3}
	want := solveWith(t, 1, p)
	require.Less(t, want.steps, p.steps, "it converges")
	gextest.EachTransport(t, func(t *testing.T, transport gextest.Option) {
		for _, ranks := range []int{1, 2, 4, 6} {
			got := solveWith(t, ranks, p, transport)
			require.Equal(t, want.steps, got.steps, "%d ranks", ranks)
			require.Equal(t, gex.Bytes(want.plate), gex.Bytes(got.plate), "%d ranks", ranks)
		}
	})
}

func TestSteadyStateAndImage(t *testing.T) {
	const size = 8
	plate := solveWith(t, 1, problem{size: size, steps: 10000, tolerance: 1e-12}).plate
	require.InDelta(t, (1+plate[3]+plate[5]+plate[size+4])/4, plate[4], 1e-10, "a cell under the hot edge")
	at := 3*size + 3
	require.InDelta(t, (plate[at-1]+plate[at+1]+plate[at-size]+plate[at+size])/4, plate[at], 1e-10)

	path := filepath.Join(t.TempDir(), "heat.png")
	require.NoError(t, writePNG(path, plate, size))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	img, err := png.Decode(file)
	require.NoError(t, err)
	hot, _, _, _ := img.At(4, 0).RGBA()
	cold, _, _, _ := img.At(size-1, size-1).RGBA()
	require.Greater(t, hot, cold)
}
