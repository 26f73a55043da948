package poller

import (
	"time"

	"go.uber.org/atomic"
)

// Handlers may hold the poller for one to two ticks. A tick takes a core from a
// spinner, so they come less often while every handler is quick.
const minTick, maxTick = time.Millisecond, 8 * time.Millisecond

// monitor starts a new poller when the old one stays in a handler. It ticks
// only while the poller is awake, and costs a message no clock and no timer.
type monitor struct {
	timer   *time.Timer
	ticking atomic.Bool
	period  atomic.Duration
	seen    atomic.Uint64 // the reader word at the last tick
}

// watch is called once the reader word says inHandler.
func (p *Poller) watch() {
	if !p.ticking.Load() {
		p.startTicking()
	}
}

func (p *Poller) startTicking() {
	if p.ticking.CompareAndSwap(false, true) {
		p.seen.Store(p.reader.Load())
		p.period.Store(minTick)
		p.timer.Reset(minTick)
	}
}

func awake(word uint64) bool { return word == poller || word&roleMask == inHandler }

func (p *Poller) tick() {
	word := p.reader.Load()
	if !awake(word) {
		if p.ticking.Store(false); awake(p.reader.Load()) {
			p.startTicking()
		}
		return
	}
	period := min(p.period.Load()+minTick/4, maxTick)
	if p.seen.Swap(word) == word && word != poller && p.reader.CompareAndSwap(word, poller) {
		p.counters.reliefs.Inc()
		period = minTick
		go p.run()
	}
	p.period.Store(period)
	p.timer.Reset(period)
}
