package collective

import (
	"context"
	"slices"

	"github.com/activemsg/activemsg/gex/internal/quiesce"
)

// Quiescence returns the sum for the rounds of one call of Quiesce or Close.
//
// The members need not be in step: one may have given up and called again, or be
// in Close while another is in Quiesce. So a call's first round counts as work,
// which keeps the others from ending on a round that it cannot end on; and to a
// closing rank so does every rank that is not closing yet.
func (t *Team) Quiescence(closing bool) func(context.Context, []uint64) error {
	op, staying, first := OpQuiesce, uint64(1), uint64(1)
	if closing {
		op, staying = OpClose, 0
	}
	return func(ctx context.Context, counts []uint64) error {
		sums := slices.Concat(counts, []uint64{staying})
		sums[quiesce.Pending] += first
		first = 0
		if err := t.Tally(ctx, op, sums); err != nil {
			return err
		}
		copy(counts, sums)
		if closing {
			counts[quiesce.Pending] += sums[len(counts)]
		}
		return nil
	}
}
