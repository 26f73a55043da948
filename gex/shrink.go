package gex

import (
	"context"
	"slices"

	"github.com/activemsg/activemsg/internal/errs"
)

// A ShrinkOption changes a call of [Team.Shrink]. All survivors give the same.
type ShrinkOption struct{ minority bool }

// AllowMinority lets any number of survivors go on. Both sides of a partition
// then will, unless the program has its own way to stop one.
func AllowMinority() ShrinkOption { return ShrinkOption{minority: true} }

// Shrink is called by every member that is still alive, and returns the team of
// those, in their old order. It works on a broken team, and whichever members die
// meanwhile. All survivors get the same team; it may hold a rank that died during
// the call, in which case it is broken and they shrink again.
//
// If t holds every rank that is still in the job, as [Runtime.World] does, then
// Barrier, Quiesce and Close involve only the survivors from now on. Ranks in the
// job keep their numbers.
//
// The survivors must be more than half of the ranks that the team had before any
// shrinking, not counting those known to have exited. If not, all get
// [ErrNoMajority]. If ctx ends first, the others may still count this rank in:
// call Shrink again to learn the outcome, or Close.
func (t *Team) Shrink(ctx context.Context, options ...ShrinkOption) (*Team, error) {
	team, err := t.unwrap().Shrink(ctx, slices.Contains(options, AllowMinority()))
	if err != nil {
		return nil, errs.Failed("Shrink", err)
	}
	return &Team{t.rt, team}, nil
}
