package poller

import (
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/poller/internal/pace"
)

// monitor hands reading over to a new poller when the old one stays in a handler.
// It ticks only while the poller is awake, and costs a message no clock and no timer.
type monitor struct {
	timer   *time.Timer
	ticking atomic.Bool
	period  atomic.Duration
	seen    atomic.Uint64 // role.word at the last tick
}

func (p *Poller) startMonitor() {
	m := &p.monitor
	if m.ticking.CompareAndSwap(false, true) {
		m.seen.Store(p.role.word.Load())
		m.period.Store(pace.MinTick)
		m.timer.Reset(pace.MinTick)
	}
}

func awake(word uint64) bool { return word == poller || word&roleMask == inHandler }

func (p *Poller) tick() {
	m, word := &p.monitor, p.role.word.Load()
	if !awake(word) {
		m.ticking.Store(false)
		if awake(p.role.word.Load()) { // it woke meanwhile, and may have seen the monitor ticking
			p.startMonitor()
		}
		return
	}
	period := min(m.period.Load()+pace.MinTick/4, pace.MaxTick)
	before := m.seen.Swap(word)
	if word == before && word != poller && p.role.word.CompareAndSwap(word, poller) {
		p.handovers.Inc()
		period = pace.MinTick
		go p.run()
	}
	m.period.Store(period)
	m.timer.Reset(period)
}
