package member

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/errs"
)

func upTo(n int) (ranks []int) {
	for rank := range n {
		ranks = append(ranks, rank)
	}
	return ranks
}

type outcome struct {
	survivors []int
	err       error
}

func (w *world) agree(ranks []int, poll Poll) []outcome {
	outcomes := make([]outcome, len(w.nodes))
	var all sync.WaitGroup
	for _, rank := range ranks {
		all.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
			defer cancel()
			o := &outcomes[rank]
			o.survivors, _, o.err = w.nodes[rank].Agree(ctx, poll)
		})
	}
	all.Wait()
	return outcomes
}

func TestNewsOutlivesTheOverlay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 32
		w := newWorld(t, size, 1)
		w.locked(func() { assert.Len(t, w.nodes[0].heard, 9, "links at distances 1, 2, 4, 8 and 16") })
		living := []int{3, 10, 29} // no two of them are neighbours
		for rank := range size {
			if !slices.Contains(living, rank) {
				w.kill(rank)
			}
		}
		time.Sleep(time.Second)
		for _, rank := range living {
			for peer := range size {
				assert.Equal(t, slices.Contains(living, peer), w.downAt(rank, peer) == nil, "rank %d of %d", rank, peer)
			}
		}
		outcomes := w.agree(living, Poll{Members: upTo(size), Electorate: upTo(size)})
		for _, rank := range living {
			assert.Equal(t, outcome{survivors: living}, outcomes[rank], "ranks that exited have no vote")
		}
	})
}

func TestNewsDoesNotOvertakeLastRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 3, 1)
		require.NoError(t, w.nodes[0].Receive(1, encodeNews(2, Exited, errs.ErrDeparted)))
		time.Sleep(engine.DepartureLinger + newsDelay/2)
		assert.NoError(t, w.downAt(0, 2))
		time.Sleep(newsDelay)
		assert.ErrorIs(t, w.downAt(0, 2), errs.ErrDeparted)
	})
}

func TestNewsSpreadsWhoIsOwedRecords(t *testing.T) {
	// Of 12 ranks, 3 and 5 have no link to rank 0. Its goodbye names rank 3.
	farewell := peer.DecodeCause(errs.Append([]byte{1, 0, 1 << 3}, errs.ErrDeparted))
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 12, 1)
		w.locked(func() { w.nodes[1].Down(0, Exited, farewell) })
		time.Sleep(newsDelay / 2)
		require.ErrorIs(t, w.downAt(5, 0), errs.ErrDeparted)
		assert.NoError(t, w.downAt(3, 0))
		time.Sleep(engine.DepartureLinger + newsDelay)
		assert.Error(t, w.downAt(3, 0))
	})
}

func TestSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 8, 1)
		time.Sleep(5 * heartbeat)
		w.locked(func() { w.nodes[0].side = 1 })
		time.Sleep(heartbeat)
		for rank := range 8 {
			w.locked(func() { require.Empty(t, w.nodes[rank].down) })
		}
		time.Sleep(heartbeat / 4)
		for rank := 1; rank < 8; rank++ {
			assert.ErrorIs(t, w.downAt(rank, 0), errs.ErrSilent)
			w.locked(func() { assert.Len(t, w.nodes[rank].down, 1) })
		}
	})
}

func TestOnlyAMajorityGoesOn(t *testing.T) {
	for _, c := range []struct{ size, cut int }{{5, 2}, {4, 2}, {12, 7}} {
		synctest.Test(t, func(t *testing.T) {
			w, all := newWorld(t, c.size, 1), upTo(c.size)
			for rank := range c.cut {
				w.locked(func() { w.nodes[rank].side = 1 })
			}
			outcomes, lenient := w.agree(all, Poll{Members: all, Electorate: all}), w.agree(all, Poll{Members: all})
			for _, side := range [][]int{all[:c.cut], all[c.cut:]} {
				for _, rank := range side {
					assert.Equal(t, outcome{survivors: side}, lenient[rank])
					if 2*len(side) > c.size {
						assert.Equal(t, outcome{survivors: side}, outcomes[rank])
					} else {
						assert.ErrorIs(t, outcomes[rank].err, errs.ErrNoMajority)
					}
				}
			}
		})
	}
}

func TestAQuarrelCostsOneRank(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, all := newWorld(t, 6, 1), upTo(6)
		w.locked(func() { w.nodes[1].drop(0, Rejected, errs.ErrCorrupt) })
		time.Sleep(time.Second)
		outcomes := w.agree(all, Poll{Members: all, Electorate: all})
		assert.ErrorIs(t, outcomes[0].err, errs.ErrNoMajority)
		for _, o := range outcomes[1:] {
			assert.Equal(t, outcome{survivors: all[1:]}, o)
		}
	})
}

func TestAgreementResumesAfterADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, poll := newWorld(t, 3, 1), Poll{Members: upTo(3)}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, _, err := w.nodes[0].Agree(ctx, poll)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "ranks 1, 2")
		for _, o := range w.agree(upTo(3), poll) {
			assert.Equal(t, outcome{survivors: upTo(3)}, o)
		}
	})
}

// Ranks, and above all leaders, die while the agreement runs.
func TestSurvivorsAgree(t *testing.T) {
	seeds := uint64(60)
	if os.Getenv("GEX_TEST_FULL") == "1" {
		seeds = 3000
	}
	for seed := range seeds {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			all := upTo(3 + random.IntN(8))
			w, living := newWorld(t, len(all), seed), slices.Clone(all)
			var outcomes []outcome
			var agreeing sync.WaitGroup
			agreeing.Go(func() { outcomes = w.agree(all, Poll{Members: all, Electorate: all}) })
			for range random.IntN(len(all)) {
				time.Sleep(time.Duration(random.IntN(8000)) * time.Microsecond)
				i := random.IntN(2) * random.IntN(len(living))
				w.kill(living[i])
				living = slices.Delete(living, i, i+1)
			}
			agreeing.Wait()
			first, message := outcomes[living[0]], fmt.Sprint("seed ", seed)
			require.NoError(t, first.err, message)
			require.Subset(t, first.survivors, living, message)
			for _, rank := range living {
				require.Equal(t, first, outcomes[rank], message)
			}
		})
	}
}

func FuzzReceive(f *testing.F) {
	f.Add(encodeNews(2, Exited, errs.ErrAborted))
	f.Add(encodeNews(0, Rejected, errs.ErrSilent))
	f.Add(agreementID{}.encode(readyRecord))
	f.Add(append(agreementID{}.encode(decisionRecord), 0, 0, 0, 0, 3))
	f.Fuzz(func(t *testing.T, record []byte) {
		synctest.Test(t, func(t *testing.T) {
			m := newWorld(t, 3, 1).nodes[0]
			m.post(func() { m.enter(Poll{Members: upTo(3)}) })
			if err := m.Receive(1, record); err != nil && !errors.Is(err, errs.ErrExpelled) {
				require.ErrorIs(t, err, errs.ErrCorrupt)
			}
			synctest.Wait()
		})
	})
}
