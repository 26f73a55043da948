package poller

import (
	"os"
	"runtime/metrics"
	"time"

	"github.com/activemsg/activemsg/internal/cpu"
)

const (
	// spinTime is how long a reader finds nothing before it parks. It exceeds the
	// time to wake a peer, or two ranks would keep each other parking.
	spinTime = 100 * time.Microsecond
	// sharedSpins is the least number of yields before that on a shared core,
	// where one yield can outlast spinTime.
	sharedSpins = 32
	// After yieldAfter, even a spinner that should have a core to itself offers it.
	yieldAfter = 25 * time.Microsecond
	// A ring's reader stays off the cache lines that a streaming writer is on: for
	// stayAway, and a nanosecond more for each message of the stream so far.
	stayAway, longestStay = 600 * time.Nanosecond, 8 * time.Microsecond

	// caughtUp: a read of fewer bytes has emptied the ring.
	caughtUp = 16 << 10

	// How often a reader asks the wait set, lets other goroutines run, and lets
	// the netpoller run; while idle, and while busy.
	lookIdle, lookBusy   = 5 * time.Microsecond, 50 * time.Microsecond
	shareIdle, shareBusy = 5 * time.Microsecond, 100 * time.Microsecond
	breatheEvery         = 200 * time.Microsecond
	coolEvery            = 5 * time.Millisecond
	// switchTime: a yield that took this long let another thread run.
	switchTime = 2 * time.Microsecond
	// After moveAfter such yields in a row, a spinner looks for an idle core: at most
	// each moveEvery, or each moveAgain if it found none.
	moveAfter, moveEvery, moveAgain = 4, 500 * time.Microsecond, 2 * time.Millisecond
	// spreadEvery is how often a spinner on a crowded host returns to its own core.
	spreadEvery = time.Millisecond
	// hogTime: a yield that took this long met a goroutine or process that computes.
	hogTime = time.Millisecond
	// hogWeight: two such yields among this many are no accident.
	hogWeight = 32
)

// spin is one reader's run of passes.
type spin struct {
	misses, yields int
	streak         int           // messages since the last miss
	since          time.Duration // the first reading of the clock among them
}

// manners is how a spinning reader stays a good guest in its program.
type manners struct {
	sharing                          bool // the core, with another spinner
	shares, hogs                     int
	yieldFrom, moveFrom, spreadFrom  time.Duration
	hits                             uint
	looked, shared, breathed, cooled time.Duration
	scheduler                        [3]metrics.Sample
	breathIn, breathOut              *os.File
	breath                           func(uintptr) bool
	exhaled                          bool
	inhale                           func(func(uintptr) bool) error
}

// Crowd says that the host has more ranks than cores, so that a spinner should
// soon find out whether it shares its own. place is this rank's among them.
func (p *Poller) Crowd(place, ranks int) {
	p.place, p.ranks = place, ranks
	p.crowded.Store(true)
}

// idle follows a pass that found nothing. It returns false when it is time to park.
func (p *Poller) idle(s *spin) bool {
	s.misses++
	switch {
	case p.socket != nil:
		p.gate(true)
	case !p.sharing && s.misses%32 != 0:
		if s.misses > 32 {
			cpu.Pause()
		}
		return true // the clock costs several passes
	}
	now := p.cfg.Clock.Now()
	if s.since == 0 {
		s.since = now
	}
	waited := now - s.since
	if p.sharing || p.crowded.Load() && waited > switchTime || waited > yieldAfter {
		if now < p.yieldFrom {
			p.tend(now, lookIdle, shareIdle)
			return !p.crowded.Load() && waited < spinTime
		}
		p.yield(now)
		if s.yields++; p.sharing && s.yields%(sharedSpins/4) != 0 {
			return true
		}
	}
	p.tend(now, lookIdle, shareIdle)
	return waited < spinTime || p.sharing && s.yields < sharedSpins
}

// yield offers the core, and learns from how long that takes who else wants it.
// A peer on the same core should get it at once from now on. A process that
// computes should not: it keeps it for a whole time slice, whereas a parked
// thread gets it back as soon as it is woken.
func (p *Poller) yield(now time.Duration) {
	cpu.Yield()
	took := p.cfg.Clock.Now() - now
	if p.sharing = took > switchTime; !p.sharing {
		p.shares = 0
	} else if p.shares++; p.shares >= moveAfter && now >= p.moveFrom {
		p.shares, p.moveFrom = 0, now+moveEvery
		if p.sharing = !cpu.Move(); p.sharing {
			p.moveFrom = now + moveAgain
		}
	}
	if took < hogTime {
		p.hogs = max(0, p.hogs-1)
	} else if p.hogs = min(p.hogs+hogWeight, 2*hogWeight); p.hogs > hogWeight {
		p.sharing, p.yieldFrom = false, now+16*took
	}
}

// busy follows a pass that found something.
func (p *Poller) busy(s *spin, messages, bytes int) {
	if s.misses > 0 {
		*s = spin{}
	}
	s.streak += messages
	if p.hits += uint(messages) + 1; p.hits >= 128 || (p.sharing || p.socket != nil) && p.hits >= 32 {
		p.hits = 0
		p.tend(p.cfg.Clock.Now(), lookBusy, shareBusy)
	}
	if messages > 1 && bytes < caughtUp && p.socket == nil && !p.sharing {
		for until := p.cfg.Clock.Now() + min(stayAway+time.Duration(s.streak), longestStay); p.cfg.Clock.Now() < until; {
			cpu.Pause()
		}
	}
}

// tend does the reader's periodic duties.
func (p *Poller) tend(now, lookEvery, shareEvery time.Duration) {
	if now-p.looked >= lookEvery {
		p.looked = now
		p.look()
	}
	if now-p.cooled >= coolEvery {
		p.cooled = now
		p.cool()
	}
	if now >= p.spreadFrom && p.crowded.Load() && now >= p.yieldFrom {
		p.spreadFrom = now + spreadEvery
		cpu.Spread(p.place, p.ranks)
	}
	if now-p.shared >= shareEvery {
		p.share(now)
	}
}
