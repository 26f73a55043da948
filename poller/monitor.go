package poller

import (
	"time"

	"go.uber.org/atomic"
)

// tickTime is how long handlers may hold the poller: between one and two ticks.
const tickTime = time.Millisecond

// monitor starts a new poller when the old one stays in a handler. It ticks
// only while the poller is awake, and costs a message no clock and no timer.
type monitor struct {
	timer   *time.Timer
	ticking atomic.Bool
	seen    atomic.Uint64 // the reader word at the last tick
}

// watch is called once the reader word says inHandler.
func (p *Poller) watch() {
	if !p.ticking.Load() && p.ticking.CompareAndSwap(false, true) {
		p.seen.Store(p.reader.Load())
		p.timer.Reset(tickTime)
	}
}

func (p *Poller) tick() {
	word := p.reader.Load()
	if role := word & roleMask; role != inHandler && role != poller {
		if p.ticking.Store(false); p.reader.Load()&roleMask == inHandler {
			p.watch()
		}
		return
	}
	if p.seen.Swap(word) == word && word != poller && p.reader.CompareAndSwap(word, poller) {
		p.counters.reliefs.Inc()
		go p.run()
	}
	p.timer.Reset(tickTime)
}
