package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/internal/race"
)

var t3 = tree{rootChildren: 2000, probability: 0.124875, children: 8, seed: 42}

// searchOn returns the totals, and how many ranks had a share in them.
func searchOn(t *testing.T, ranks int, tr tree) (all totals, busy int) {
	shares := make([]uint64, ranks)
	gextest.Run(t, ranks, func(ctx context.Context, rt *gex.Runtime) error {
		w := newWorker(rt, tr)
		if err := rt.Join(ctx); err != nil {
			return err
		}
		got, err := w.count(ctx)
		if shares[rt.Rank()] = w.nodes; rt.Rank() == 0 {
			all = got
		}
		return err
	})
	for _, n := range shares {
		busy += int(min(n, 1))
	}
	return all, busy
}

func TestPublishedTree(t *testing.T) {
	if race.Enabled && os.Getenv("GEX_TEST_FULL") != "1" {
		t.Skip("slow under the race detector: set GEX_TEST_FULL=1")
	}
	const published = "nodes=4112897 depth=1572 leaves=3599034"
	assert.Equal(t, published, searchSerially(t3).String())
	for _, ranks := range []int{1, 2, 5, 16} {
		got, busy := searchOn(t, ranks, t3)
		assert.Equal(t, published, got.String(), "%d ranks", ranks)
		assert.GreaterOrEqual(t, busy, min(ranks, 2))
	}
}

func TestAgreesWithTheSerialSearch(t *testing.T) {
	for _, tr := range []tree{{2000, 0.12, 8, 7}, {0, 0.5, 2, 1}, {3, 0, 8, 1}} {
		want := searchSerially(tr)
		for _, ranks := range []int{1, 2, 5, 16} {
			t.Run(fmt.Sprint(tr, ranks), func(t *testing.T) {
				got, _ := searchOn(t, ranks, tr)
				require.Equal(t, want, got)
			})
		}
	}
}

func TestBadTrees(t *testing.T) {
	require.NoError(t, t3.check())
	for _, tr := range []tree{{-1, 0.1, 8, 0}, {1, 0.1, -8, 0}, {1, 1.5, 8, 0}, {1, math.NaN(), 8, 0}, {1, 1, 1, 0}} {
		assert.Error(t, tr.check(), tr)
	}
}
