package poller

import (
	"time"

	"go.uber.org/atomic"
)

const (
	// alarmTime is the longest that the links go unread, or a stream's last
	// messages unwritten, after a tight loop of calls or sends has ended.
	alarmTime = 300 * time.Microsecond
	// A loop is tight once tightWaits waits have each begun within tightGap.
	tightWaits, tightGap = 16, 120 * time.Microsecond
)

// alarm wakes the poller when a tight loop on a socket ends. Such a loop keeps
// putting it off, which is cheaper than to wake the injector for each batch, or
// to open and shut the gate for each call.
type alarm struct {
	alarmDue atomic.Duration
	leased   atomic.Bool // the gate was left shut, with no reader

	// The reader's own.
	lastWait time.Duration
	streak   int
}

// setAlarm has the poller woken after now, and within alarmTime.
func (p *Poller) setAlarm(now time.Duration) {
	if p.alarmDue.Load()-now < alarmTime/3 {
		p.alarmDue.Store(now + alarmTime)
		p.set.KickAfter(alarmTime)
	}
}

// lease says whether the waiter that is the reader may leave the gate shut. It is
// called as the waiter starts to spin on a socket, while its request is in flight.
func (p *Poller) lease() bool {
	now := p.cfg.Clock.Now()
	if p.streak++; now-p.lastWait > tightGap {
		p.streak = 0
	}
	if p.lastWait = now; p.streak < tightWaits {
		return false
	}
	p.setAlarm(now)
	return true
}
