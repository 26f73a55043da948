// Package pace decides when a rank's reader spins, yields and parks. It does no
// I/O and reads no clock: the reader tells a Pacer what it has observed, and does
// the Steps that come back. The same observations always give the same steps.
package pace

import "time"

// Config is what is known before the first pass.
type Config struct {
	// Limit is the longest spin. With 0, the reader parks whenever it finds nothing.
	Limit time.Duration
	// Crowded says that the host has more ranks than cores.
	Crowded bool
	// Oversubscribed says that several ranks have more Ps between them than the host has cores.
	Oversubscribed bool
	// Quota is the rank's share of a CPU quota, in cores, or 0 if none binds it.
	Quota float64
}

// A Role is a kind of reader. Each has a history of its own, since an answer may
// be quick to come where the next request is not.
type Role uint8

// The roles.
const (
	Poller Role = iota
	Waiter
)

// Steps is a set of things for the reader to do, in the order of the constants.
type Steps uint8

// The steps.
const (
	Yield      Steps = 1 << iota // offer the core to other threads, and report it to Yielded
	PollSet                      // ask the wait set for events
	DropIdle                     // stop polling the links that have had no traffic
	Count                        // count the goroutines, and do what Counted returns
	Gosched                      // let other goroutines run, and report it to Gave
	RunNetpoll                   // have Go poll the program's sockets, and report it to Gave
	Park                         // stop reading; whoever reads next calls Begin
)

// Found is what a pass has found.
type Found struct {
	Messages, Bytes int
	Requested       bool // it did something else that a peer asked for
	WokeWaiter      bool
}

// Pacer holds what the policy remembers. It belongs to whoever is the reader.
type Pacer struct {
	cfg  Config
	role Role
	// Socket says that a socket has had traffic lately. The reader keeps it up to date.
	Socket bool

	spin
	histories [2]history // by role
	expecting int        // counts down from idleWakes
	hits      int        // since the last reading of the clock
	budget    budget
	core      core
	schedule  schedule

	lastWait time.Duration
	tight    int // waits in a row that began within tightGap
}

// spin is the reader's present run of passes.
type spin struct {
	misses, yields int
	streak         int           // messages since the last miss
	since, last    time.Duration // the first and last readings of the clock among the misses
	limit          time.Duration // set with since
}

// New returns a pacer that starts out spinning.
func New(cfg Config) Pacer {
	h := history{scores: [2]int{topScore, topScore}}
	return Pacer{cfg: cfg, histories: [2]history{h, h}}
}

// Begin says that a goroutine has become the reader.
func (p *Pacer) Begin(role Role) { p.role, p.spin, p.expecting = role, spin{}, 0 }

// Expects says whether the poller has a reason to spin: peers that have asked for
// something may well ask again, and parked waiters have answers coming.
func (p *Pacer) Expects(waiters bool) bool { return p.expecting > 0 || waiters }

// Looks returns how often a pass looks at a ring that is the only link to poll.
func (p *Pacer) Looks() int {
	if p.core.shared || p.cfg.Limit == 0 {
		return 1
	}
	return ringLooks
}

// Miss follows a pass that found nothing. If it returns true, the reader reads the
// clock and calls Idle. If not, pause says whether it should tell the processor
// that it spins.
func (p *Pacer) Miss() (timed, pause bool) {
	p.misses++
	return p.misses%clockMisses == 0 || p.Socket && p.misses%socketMisses == 1 || p.core.shared || p.cfg.Limit == 0, p.misses > clockMisses
}

// Idle returns the steps of a reader that has found nothing.
func (p *Pacer) Idle(now time.Duration) Steps {
	h := &p.histories[p.role]
	if p.since == 0 {
		p.since, p.last, p.limit = now, now, p.cfg.Limit
		if !h.favoursSpinning() {
			p.limit = 0
		}
	}
	waited := now - p.since
	over := waited >= p.limit && (!p.core.shared || p.yields >= sharedYields || p.limit < DefaultLimit)
	over = !p.budget.spend(p.cfg.Quota, now, now-p.last) || over
	p.last = now

	if !p.cfg.Crowded && p.core.shouldLeave(now) {
		return Park
	}
	var steps Steps
	switch wanted := p.core.shared || p.cfg.Crowded && waited > switchTime || waited > yieldAfter; {
	case !wanted || over:
	case now < p.core.yieldFrom:
		over = p.cfg.Crowded
	default:
		steps = Yield
		p.yields++
		if p.core.shared && p.yields%housekeepingYields != 0 {
			return steps
		}
	}
	if over {
		if h.since == 0 {
			h.since = p.since
		}
		return Park
	}
	return steps | p.schedule.due(now, pollSetIdle, countIdle*p.schedule.procs)
}

// Hit follows a pass that found something. If it returns true, the reader reads the
// clock and calls Busy. It then leaves the links alone for the backoff.
func (p *Pacer) Hit(f Found) (timed bool, backoff time.Duration) {
	if p.misses > 0 {
		p.histories[p.role].bridged()
		p.spin = spin{}
	}
	if f.Requested || f.Messages > 0 {
		p.expecting = idleWakes
	} else if f.WokeWaiter {
		p.expecting = max(0, p.expecting-1)
	}
	p.streak += f.Messages
	p.hits += f.Messages + 1
	slow := p.Socket || p.core.shared
	if f.Messages > 1 && f.Bytes < caughtUp && !slow {
		backoff = min(shortestBackoff+time.Duration(p.streak), longestBackoff, p.cfg.Limit)
	}
	parked := p.histories[Poller].since != 0 || p.histories[Waiter].since != 0
	return parked || p.hits >= clockHits || slow && p.hits >= fewClockHits, backoff
}

// Busy returns the steps of a reader that has just found something.
func (p *Pacer) Busy(now time.Duration) Steps {
	for role := range p.histories {
		p.histories[role].wake(now, p.cfg.Limit)
	}
	p.hits = 0
	return p.Housekeeping(now)
}

// Housekeeping returns the periodic steps that are due for a reader that is not idle.
func (p *Pacer) Housekeeping(now time.Duration) Steps {
	return p.schedule.due(now, pollSetBusy, max(countBusy, countIdle*p.schedule.procs))
}

// WorthMuting says whether a socket that has been read so many times in a row
// should leave the wait set.
func WorthMuting(reads int) bool { return reads >= muteAfter }

// InTightLoop notes that a wait on a socket begins, and says whether the next is
// likely to follow at once.
func (p *Pacer) InTightLoop(now time.Duration) bool {
	p.tight++
	if now-p.lastWait > tightGap {
		p.tight = 0
	}
	p.lastWait = now
	return p.tight >= tightWaits
}
