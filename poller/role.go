package poller

import (
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/transport"
)

// The values of role.word. While the poller runs handlers, the word also holds the
// number of that work, so that the monitor can tell a long one.
const (
	nobody uint64 = iota
	waiter
	poller
	stopped
	inHandler
	roleBits = 3
	roleMask = 1<<roleBits - 1
)

// role says who is the reader. It passes from one goroutine to another by
// compare-and-swap.
type role struct {
	word     cpu.Word
	works    cpu.Word      // counts calls of Work.Run
	poller   cpu.Word      // the goroutine that is the poller
	wanted   atomic.Bool   // the poller, or Stop, wants a waiter to give up reading
	vacated  chan struct{} // tells the poller that it has
	stopping atomic.Bool

	// interest counts parked waiters and pairs that await credit. While there are any,
	// even quiet records must find a reader.
	interest atomic.Int64
	// The last reader left the rings to ring for any bytes (alert), or left the wake-ups
	// off and the timer set (onTimer).
	alert, onTimer atomic.Bool
}

// tryAsWaiter makes the caller the reader, if nobody is or wants to be.
func (r *role) tryAsWaiter() bool { return !r.wanted.Load() && r.word.CompareAndSwap(nobody, waiter) }

// acquire makes the poller the reader. It returns false if Stop has been called.
func (p *Poller) acquire() bool {
	r := &p.role
	for !r.stopping.Load() {
		if r.word.CompareAndSwap(nobody, poller) {
			r.wanted.Store(false)
			return true
		}
		r.wanted.Store(true)
		if r.word.Load() != nobody {
			select {
			case <-r.vacated:
			case <-p.done:
			}
		}
	}
	return false
}

// release ends the caller's time as the reader. It leaves the links so that
// whatever needs a reader will wake the poller: at once, or if the caller has set
// the timer, perhaps only then. It returns true if something needs one already.
func (p *Poller) release(timerSet bool) (pending bool) {
	r := &p.role
	alert, attention := r.interest.Load() > 0, transport.Urgent
	if alert {
		attention = transport.Any
	}
	pending = p.links.arm(attention)
	pending = len(p.injector.blocked) > 0 && p.retry(true) || pending
	onTimer := timerSet && !alert && len(p.injector.blocked) == 0
	update(&r.onTimer, onTimer)
	p.links.setWakeups(!onTimer)
	update(&r.alert, alert)
	r.word.Fence(nobody)
	p.injector.wakeIfDue()
	// Whoever changed these while the role was held has left them to its holder.
	return pending || p.tasks.pending.Load() || !alert && r.interest.Load() > 0
}

// update sets a flag that seldom changes, for less than a store would cost.
func update(flag *atomic.Bool, value bool) {
	if flag.Load() != value {
		flag.Store(value)
	}
}

// releaseAsWaiter is release for a goroutine of the program.
func (p *Poller) releaseAsWaiter(timerSet bool) {
	pending := p.release(timerSet)
	if pending {
		p.set.Kick()
	}
	if p.role.wanted.Load() {
		signal(p.role.vacated)
	}
}

// needAlertReader follows a rise of interest.
func (p *Poller) needAlertReader() {
	if p.role.word.Load() == nobody && !p.role.alert.Load() {
		p.set.Kick()
	}
}

// signal puts a token in a channel that has room for one, unless one is there.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
