package pace

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	µs       = time.Microsecond
	passTime = 50 * time.Nanosecond
	wakeTime = 40 * µs
)

// reader plays a script against a pacer, on a clock of its own.
type reader struct {
	Pacer
	now       time.Duration
	yieldTime time.Duration

	spun  time.Duration
	parks int
	steps map[Steps]int
}

func newReader(cfg Config) *reader {
	return &reader{Pacer: New(cfg), now: time.Second, yieldTime: µs / 2, steps: map[Steps]int{}}
}

var usual = Config{Limit: DefaultLimit}

func (r *reader) take(steps Steps) {
	for step := Yield; step <= Park; step *= 2 {
		if steps&step != 0 {
			r.steps[step]++
		}
	}
	if steps&Yield != 0 {
		r.Yielded(r.now, r.yieldTime)
		r.now += r.yieldTime
	}
}

// gap has a message come after d, and says whether the reader had parked by then.
func (r *reader) gap(d time.Duration) (parked bool) {
	start := r.now
	for !parked && r.now < start+d {
		r.now += passTime
		if timed, _ := r.Miss(); timed {
			steps := r.Idle(r.now)
			r.take(steps)
			parked = steps&Park != 0
		}
	}
	r.spun += r.now - start
	if parked {
		r.parks++
		r.now = max(r.now, start+d) + wakeTime
		r.Begin(r.role)
	}
	if timed, _ := r.Hit(Found{Messages: 1}); timed {
		r.take(r.Busy(r.now))
	}
	return parked
}

// play repeats the gaps n times, and returns the parks and the mean spin for each gap.
func (r *reader) play(n int, gaps ...time.Duration) (parks int, spin time.Duration) {
	r.parks, r.spun = 0, 0
	for range n {
		for _, d := range gaps {
			r.gap(d)
		}
	}
	return r.parks, r.spun / time.Duration(n*len(gaps))
}

func TestAPingPongNeverParks(t *testing.T) {
	parks, _ := newReader(usual).play(1000, µs, 10*µs, 80*µs)
	assert.Zero(t, parks)
}

func TestAStallDoesNotEndTheSpinning(t *testing.T) {
	r := newReader(usual)
	parks, _ := r.play(20, 10*µs, 10*µs, 10*µs, 10*µs, 5*time.Millisecond)
	assert.Equal(t, 20, parks, "only the stalls")
}

func TestSparseTrafficIsNotSpunFor(t *testing.T) {
	r := newReader(usual)
	_, spin := r.play(2, time.Millisecond)
	assert.InDelta(t, DefaultLimit, spin, float64(5*µs), "at first it hopes")
	_, spin = r.play(1000, time.Millisecond)
	assert.Less(t, spin, 4*µs)

	random := rand.New(rand.NewPCG(1, 2))
	gaps := make([]time.Duration, 5000) // a second of requests that come at random
	for i := range gaps {
		gaps[i] = time.Duration(random.ExpFloat64() * float64(200*µs))
	}
	_, spin = r.play(1, gaps...)
	assert.Less(t, spin, 8*µs)
}

func TestTheSecondOfAPairIsSpunForButNotTheFirst(t *testing.T) {
	r := newReader(usual)
	r.play(20, time.Millisecond, 20*µs)
	parks, spin := r.play(640, time.Millisecond, 20*µs)
	assert.Equal(t, 640, parks)
	assert.Less(t, spin, 15*µs)
}

// While both ranks park, each gap includes two wake-ups, and so looks too long.
func TestRanksThatWakeEachOtherStartToSpinAgain(t *testing.T) {
	r := newReader(usual)
	r.play(100, time.Millisecond)
	gaps := 0
	for r.gap(DefaultLimit - wakeTime/2) {
		gaps++
		require.LessOrEqual(t, gaps, probeEvery)
	}
	parks, _ := r.play(100, DefaultLimit-wakeTime/2)
	assert.Zero(t, parks)
}

func TestAQuickExchangeOutlastsASlowSpell(t *testing.T) {
	r := newReader(usual)
	r.play(20*probePrice, µs)
	r.play(10, time.Millisecond)
	parks, _ := r.play(100, DefaultLimit-wakeTime/2)
	assert.Zero(t, parks)

	r.play(savedProbes, time.Millisecond)
	_, spin := r.play(1000, time.Millisecond)
	assert.Less(t, spin, 4*µs, "what it has earned runs out")
}

func TestAWaiterSpinsWhereThePollerWouldNot(t *testing.T) {
	r := newReader(usual)
	for range 200 {
		r.Begin(Poller)
		r.gap(time.Millisecond)
		r.Begin(Waiter)
		require.False(t, r.gap(30*µs))
	}
}

func TestTheLimitBoundsTheSpin(t *testing.T) {
	for _, limit := range []time.Duration{0, 20 * µs, time.Millisecond} {
		for _, socket := range []bool{false, true} {
			r := newReader(Config{Limit: limit})
			r.Socket = socket
			require.True(t, r.gap(time.Second))
			assert.InDelta(t, limit, r.spun, float64(4*µs))
			assert.True(t, limit > 0 || r.spun == passTime)
		}
	}
	looks, yields, _ := new(Watch).Next(Config{Crowded: true})
	assert.Equal(t, []int{1, 0}, []int{looks, yields})
}

func TestAQuotaBoundsTheShareOfSpinning(t *testing.T) {
	r := newReader(Config{Limit: DefaultLimit, Quota: 0.5})
	start := r.now
	r.play(10_000, 50*µs)
	share := float64(r.spun) / float64(r.now-start)
	assert.InDelta(t, 0.5*quotaShare, share, 0.05)

	parks, _ := newReader(Config{Limit: DefaultLimit, Quota: 8}).play(10_000, 50*µs)
	assert.Zero(t, parks, "a large quota does not bind")
}

func TestASharedCoreIsLeftIfThereAreCoresEnough(t *testing.T) {
	r := newReader(usual)
	r.gap(20 * µs)
	assert.Zero(t, r.steps[Yield])
	r.yieldTime = 10 * µs
	assert.True(t, r.gap(DefaultLimit-µs))
	assert.Equal(t, leaveAfter, r.steps[Yield])
	assert.False(t, r.gap(DefaultLimit-µs), "it does not leave again at once")
}

func TestASharedCoreIsYieldedAtOnce(t *testing.T) {
	r := newReader(Config{Limit: DefaultLimit, Crowded: true})
	r.yieldTime = 10 * µs
	r.gap(40 * µs)
	require.True(t, r.core.shared)
	assert.False(t, r.gap(2*DefaultLimit), "a few yields outlast the limit")
	assert.True(t, r.gap(time.Second))

	r.yieldTime = µs / 2
	r.gap(µs)
	assert.False(t, r.core.shared)
}

func TestARivalThatComputesIsNotYieldedTo(t *testing.T) {
	r := newReader(Config{Limit: DefaultLimit, Crowded: true})
	r.yieldTime = 3 * time.Millisecond
	r.play(2, 10*µs)
	yields := r.steps[Yield]
	parks, _ := r.play(100, 10*µs)
	assert.Equal(t, []int{100, yields}, []int{parks, r.steps[Yield]})
}

func TestGoroutinesAreCountedLessOftenOnManyCores(t *testing.T) {
	counts := func(procs int) int {
		r := newReader(usual)
		r.Counted(r.now, Goroutines{Procs: procs})
		r.play(1000, 20*µs)
		return r.steps[Count]
	}
	assert.Greater(t, counts(1), 30*counts(64))
}

func TestTheProgramGetsItsShare(t *testing.T) {
	p, now := New(usual), time.Second
	assert.Zero(t, p.Counted(now, Goroutines{Running: 1, Procs: 2}))
	queued := Goroutines{Runnable: 1, Running: 2, Procs: 2}
	assert.Equal(t, RunNetpoll, p.Counted(now, queued))
	assert.Equal(t, Gosched, p.Counted(now+netpollEvery, queued))
	assert.Equal(t, RunNetpoll, p.Counted(now+netpollAmongOthers, queued), "Gosched alone would starve the sockets")
	now += time.Second
	busy := Goroutines{Running: 2, Procs: 2}
	assert.Equal(t, RunNetpoll, p.Counted(now, busy))
	assert.Zero(t, p.Counted(now+netpollEvery/2, busy))
	assert.Equal(t, RunNetpoll, p.Counted(now+netpollEvery, busy))

	p.Gave(now, 4*time.Millisecond, 20*µs)
	assert.NotZero(t, p.Housekeeping(now+5*time.Millisecond)&Count, "another process had the core")

	p.Gave(now, 10*time.Millisecond, 10*time.Millisecond)
	assert.Zero(t, p.Housekeeping(now+12*time.Millisecond)&Count, "it keeps the P for a while")
	assert.NotZero(t, p.Housekeeping(now+16*time.Millisecond)&Count)
}

func TestAPollerThatOnlyWakesWaitersParks(t *testing.T) {
	p := New(usual)
	assert.False(t, p.Expects(false))
	assert.True(t, p.Expects(true))
	p.Hit(Found{Requested: true})
	for range idleWakes {
		require.True(t, p.Expects(false))
		p.Hit(Found{WokeWaiter: true})
	}
	assert.False(t, p.Expects(false))
}

func TestAReaderBacksOffOnlyFromAStreamThatItHasCaughtUpWith(t *testing.T) {
	p := New(usual)
	backoff := func(f Found) time.Duration { _, d := p.Hit(f); return d }
	assert.Zero(t, backoff(Found{Messages: 1, Bytes: 16}))
	assert.Zero(t, backoff(Found{Messages: 10, Bytes: caughtUp}))
	assert.InDelta(t, shortestBackoff, backoff(Found{Messages: 10, Bytes: 160}), 50)
	assert.Equal(t, longestBackoff, backoff(Found{Messages: 1 << 20}))
	p.Socket = true
	assert.Zero(t, backoff(Found{Messages: 10, Bytes: 160}))
}

func TestAReaderOfASocketDecidesAtItsFirstMissAndThenAtEveryFourth(t *testing.T) {
	p := New(usual)
	p.Socket = true
	var timedAt []int
	for miss := 1; miss <= 10; miss++ {
		if timed, _ := p.Miss(); timed {
			timedAt = append(timedAt, miss)
		}
	}
	assert.Equal(t, []int{1, 5, 9}, timedAt)
}

func TestALoopIsTightUntilItPauses(t *testing.T) {
	p, now := New(usual), time.Second
	for range tightWaits {
		require.False(t, p.InTightLoop(now))
		now += tightGap
	}
	assert.True(t, p.InTightLoop(now))
	assert.False(t, p.InTightLoop(now+2*tightGap))
}

func TestAWatchYieldsLessAfterFailures(t *testing.T) {
	var w Watch
	var all []int
	for _, came := range []bool{false, false, false, false, false, true, true} {
		_, yields, _ := w.Next(Config{Limit: DefaultLimit, Crowded: true})
		all = append(all, yields)
		w.Ended(came)
	}
	assert.Equal(t, []int{64, 32, 16, 8, 4, 4, 64}, all)
}

func TestPollsYieldUntilRivalsHaveCostTooMuch(t *testing.T) {
	var p Polls
	yields := func(from, each time.Duration) (n int) {
		for now := from; now < from+pollWindow; now += 100 * time.Microsecond {
			if p.MayYield(now) {
				p.Yielded(each)
				now += each
				n++
			}
		}
		return n
	}
	assert.Equal(t, 500, yields(0, 100*time.Microsecond), "among others that take turns")
	assert.Equal(t, 5, yields(pollWindow, pollLoss/5), "beside one that does not")
	assert.Equal(t, 500, yields(2*pollWindow, 100*time.Microsecond), "once that has gone")
}
