package pace

import "time"

// history remembers whether spinning has paid. A gap is the time from a pass that
// finds nothing to the next that finds something, and is short if a spin bridges it
// or would have. Gaps that follow a long one are scored apart from the others, since
// traffic often comes in bursts.
type history struct {
	scores    [2]int // by whether the gap before was long
	afterLong int    // 1 if the last gap was long
	skipped   int    // gaps since the last spin
	earned    int    // bridged gaps that have not been spent on probes
	probing   bool   // this gap is spun through against the score
	// since is when a gap began that has led to parking and is still open, or else 0.
	since time.Duration
}

func (h *history) favoursSpinning() bool {
	h.skipped++
	good := h.scores[h.afterLong] >= goodScore
	switch {
	case good, h.skipped >= probeEvery:
	case h.earned >= probePrice:
		h.earned -= probePrice
	default:
		return false
	}
	h.probing = !good
	h.skipped = 0
	return true
}

// bridged notes a gap that ended before the reader parked. After a probe it spins in
// the next gap too, and so goes on while that succeeds.
func (h *history) bridged() {
	if h.probing {
		h.scores[0] = max(h.scores[0], goodScore)
	}
	h.earned = min(h.earned+1, savedProbes*probePrice)
	h.note(true)
}

func (h *history) wake(now, limit time.Duration) {
	if h.since != 0 {
		h.note(now-h.since < limit)
		h.since = 0
	}
}

func (h *history) note(short bool) {
	score := &h.scores[h.afterLong]
	h.probing = false
	if short {
		*score, h.afterLong = min(*score+1, topScore), 0
	} else {
		*score, h.afterLong = max(*score-penalty, 0), 1
	}
}

// budget is the spinning that a CPU quota leaves in the present window.
type budget struct{ windowEnd, left time.Duration }

// spend takes a stretch of spinning, and says whether more is allowed.
func (b *budget) spend(quota float64, now, stretch time.Duration) bool {
	if quota == 0 {
		return true
	}
	if now >= b.windowEnd {
		b.windowEnd, b.left = now+quotaWindow, time.Duration(quota*quotaShare*float64(quotaWindow))
	}
	b.left -= stretch
	return b.left > 0
}
