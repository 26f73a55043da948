// Package quiesce decides when a set of ranks has nothing left to do.
//
// Each round sums five counters over the ranks. The ranks sample them at
// different moments, so one quiet round proves nothing: a message may have
// crossed from a rank not yet sampled to one already sampled. But the counters
// only grow while there is work, so two equal quiet rounds enclose a moment at
// which there was none.
package quiesce

import "context"

// Counts is one rank's counters, or their sum.
type Counts [5]uint64

// The counters.
const (
	Queued   = iota // work that waits or runs: handlers, callbacks, goroutines
	Started         // how much of it there ever was, messages aside
	Sent            // messages, from their reservation on
	Received        // messages, once they count as Queued
	Pending         // completions
)

// Idle says whether the rank itself has nothing to do.
func (c Counts) Idle() bool { return c[Queued] == 0 && c[Pending] == 0 }

// Run repeats rounds until the ranks are quiet, and returns this rank's last
// sample. sample waits until this rank is idle; sum adds over the ranks in place.
func Run(ctx context.Context, sample func(context.Context) (Counts, error), sum func(context.Context, []uint64) error) (Counts, error) {
	var previous Counts
	for round := 0; ; round++ {
		own, err := sample(ctx)
		if err != nil {
			return own, err
		}
		total := own
		if err := sum(ctx, total[:]); err != nil {
			return own, err
		}
		if round > 0 && total == previous && total.Idle() && total[Sent] == total[Received] {
			return own, nil
		}
		previous = total
	}
}
