package poller

import (
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/transport"
)

const (
	// vigilLooks take a few microseconds: about what falling back on Wait costs.
	vigilLooks = 2000
	// On a crowded host a vigil yields instead, less often after it has failed.
	vigilYields, fewestYields = 64, 4
)

// A Vigil is one goroutine's habit of watching a mailbox before it calls Wait.
type Vigil struct {
	turns, failures int
}

// Watch spins briefly for letter n without becoming the reader, and says whether
// it came. Whatever else arrives meanwhile wakes the poller, as it does while the
// program computes.
func (p *Poller) Watch(v *Vigil, m *transport.Mailbox, n uint64) bool {
	crowded := p.crowded.Load()
	if v.turns++; v.turns >= 256 || crowded && v.turns >= 32 {
		v.turns = 0
		p.tendOnce()
	}
	if !crowded {
		return m.Await(n, vigilLooks)
	}
	for range max(fewestYields, vigilYields>>v.failures) {
		if m.Has(n) {
			v.failures = 0
			return true
		}
		cpu.Yield()
	}
	v.failures++
	return false
}

// tendOnce does the reader's periodic duties, if nobody else is doing them.
func (p *Poller) tendOnce() {
	if !p.wanted.Load() && p.reader.CompareAndSwap(nobody, waiter) {
		p.tend(p.cfg.Clock.Now(), lookBusy, shareBusy)
		p.leave(false)
	}
}
