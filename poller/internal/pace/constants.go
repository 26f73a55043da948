package pace

import "time"

// Every constant of the policy, and what it buys.
const (
	// DefaultLimit is the longest spin. It exceeds the time to wake a peer, or two
	// ranks would keep each other parking.
	DefaultLimit = 100 * time.Microsecond

	// A gap that a spin would have bridged adds one to a score, and any other takes
	// away penalty. The reader spins from goodScore up, so while two spins in three pay.
	goodScore, topScore, penalty = 4, 8, 2
	// Once in probeEvery gaps it spins whatever the score. Ranks that wake each other
	// see only long gaps, and would otherwise never start to spin again.
	probeEvery = 64
	// Every probePrice bridged gaps earn one more such spin, up to savedProbes. So ranks
	// in a quick exchange do not fall to waking each other when one of them is held up.
	probePrice, savedProbes = 256, 64

	// Under a CPU quota, spins take at most quotaShare of it in each quotaWindow, so
	// that the kernel does not stop the program for what the runtime has burnt.
	quotaShare, quotaWindow = 0.25, 10 * time.Millisecond

	// A pass with only one ring to poll looks at it ringLooks times, so that a message
	// seldom has to wait for the rest of a pass.
	ringLooks = 8
	// A reading of the clock costs several passes over rings, so an idle reader takes
	// one in clockMisses passes, and a busy one after clockHits messages. With sockets or
	// a shared core passes are slow, and it takes one after fewClockHits. The first
	// clockMisses passes come before any decision: they cost less than parking.
	clockMisses, clockHits, fewClockHits = 32, 128, 32
	// On a socket it takes one at the first miss, and then one in socketMisses. Shorter passes
	// find a message sooner.
	socketMisses = 4
	// A poller that has only woken waiters so many times parks. They then read for
	// themselves, which saves a wake-up for each answer.
	idleWakes = 8

	// After yieldAfter, even a spinner that should have a core to itself offers it, in
	// case the peer that it waits for is queued there.
	yieldAfter = 25 * time.Microsecond
	// A yield that took switchTime let another thread run, so the core is shared.
	switchTime = 2 * time.Microsecond
	// On a shared core one yield can outlast the limit, so a spin has at least
	// sharedYields of them. It does its housekeeping after every housekeepingYields.
	sharedYields, housekeepingYields = 32, 8
	// The kernel leaves two threads that yield to each other on one core for tens of
	// milliseconds, but wakes a thread on an idle core. So where there are cores enough,
	// a reader parks after leaveAfter such yields in a row, at most each leaveEvery.
	leaveAfter, leaveEvery = 4, 500 * time.Microsecond
	// A yield that took hogTime met something that computes, and two among hogWeight
	// yields are no accident. Such a rival keeps the core for a whole time slice, so
	// for hogPause times as long the reader parks instead: a woken thread gets it back.
	hogTime, hogWeight, hogPause = time.Millisecond, 32, 16
	// Loops that call Poll lose about pollLoss to such rivals in each pollWindow, at most.
	pollLoss, pollWindow = 20 * time.Millisecond, 100 * time.Millisecond

	// How often an idle and a busy reader ask the wait set about links that they do
	// not poll. It is a system call.
	pollSetIdle, pollSetBusy = 5 * time.Microsecond, 50 * time.Microsecond
	// A link with no traffic for so long is no longer polled, so that idle peers cost nothing.
	dropIdleEvery = 5 * time.Millisecond
	// How often an idle and a busy reader count the program's goroutines, to let them
	// run. Counting locks Go's scheduler and visits every P, so the first is for each P.
	countIdle, countBusy = 5 * time.Microsecond, 100 * time.Microsecond
	// With every P busy, Go polls the program's sockets only each 10 ms. A spinner
	// has it do so each netpollEvery. Gosched does not, so it must also while other
	// goroutines keep becoming runnable; less often, since it then waits for them all.
	netpollEvery, netpollAmongOthers = 200 * time.Microsecond, time.Millisecond
	// After goroutines that compute have had the P, the reader keeps it for as long,
	// up to longestKeep, instead of losing it at once.
	longestKeep = 5 * time.Millisecond

	// A reader that has caught up with a burst, which a read of under caughtUp bytes
	// shows, stays off the cache lines that the writer is on: for shortestBackoff, and a
	// nanosecond more for each message of the burst, up to longestBackoff.
	caughtUp, shortestBackoff, longestBackoff = 16 << 10, 600 * time.Nanosecond, 8 * time.Microsecond

	// So many reads of one socket in a row repay the two system calls that take it out
	// of the wait set, which makes each of its packets cheaper. A call on a Unix socket
	// takes a seventh longer without that.
	muteAfter = 32
	// After tightWaits waits that each began within tightGap of the last, a waiter
	// leaves wake-ups off and sets the timer. That saves two system calls for each call,
	// without which one on a Unix socket takes a third longer, and one on TCP a tenth.
	tightWaits, tightGap = 16, 120 * time.Microsecond
	// TimerDelay is the longest that links then go unread, or the end of a burst unwritten.
	TimerDelay = 300 * time.Microsecond

	// watchLooks at a mailbox take a few microseconds, which is about what it costs to
	// become the reader instead. On a crowded host a watch yields: at most watchYields
	// times, and half as many after each failure, down to fewestYields.
	watchLooks, watchYields, fewestYields = 2000, 64, 4
	// A goroutine that only watches mailboxes does the reader's housekeeping after so
	// many watches: with a core to itself, and on a crowded host.
	watchHousekeeping, crowdedWatchHousekeeping = 256, 32

	// A handler may hold the poller for one to two ticks of the monitor. A tick takes a
	// core from a spinner, so they slow down while every handler is quick.
	MinTick = time.Millisecond
	MaxTick = 8 * time.Millisecond
)
