package job

import (
	"context"
	"errors"
	"fmt"

	"github.com/activemsg/activemsg/gex/internal/collective"
	"github.com/activemsg/activemsg/gex/internal/rma"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/segment"
)

// A Team is a team that the program holds. Its methods that return an error
// accept a nil Team.
type Team struct {
	// Core runs its collectives. Get it from AwaitStarted to call one.
	Core    *collective.Team
	job     *Job
	started started
	// founders are the members before any Shrink, if one made this team.
	founders []int
}

var errNoTeam = fmt.Errorf("%w: no team; get one from Runtime.World, Runtime.NewTeam or Team.Split", errs.ErrInvalid)

// NewTeam returns the team of the listed ranks, without communicating.
func (j *Job) NewTeam(ranks []int) (*Team, error) {
	core, err := j.Teams.Listed(ranks)
	if err != nil {
		return nil, err
	}
	return &Team{Core: core, job: j}, nil
}

// Split is the collective that divides a team. A negative color gets nil.
func (t *Team) Split(ctx context.Context, color, key int) (*Team, error) {
	core, err := t.AwaitStarted(ctx)
	if err == nil {
		core, err = core.Split(ctx, color, key)
	}
	if core == nil {
		return nil, err
	}
	return &Team{Core: core, job: t.job}, nil
}

// Alloc is the collective that allocates a segment on every member, or on none.
func (t *Team) Alloc(ctx context.Context, size int, readOnly bool) (*segment.Segment, []segment.Ref, error) {
	core, err := t.await(ctx)
	if err != nil {
		return nil, nil, err
	}
	own, err := t.job.Memory.Alloc(size, readOnly)
	offers, gatherErr := core.Offers(ctx, rma.Offer(own, err))
	if gatherErr != nil {
		err = errors.Join(err, gatherErr)
	}
	refs := make([]segment.Ref, len(offers))
	for i := 0; err == nil && i < len(offers); i++ {
		refs[i], err = rma.Accept(offers[i], core.Members()[i])
	}
	if err != nil {
		if own != nil {
			_ = t.job.Memory.Free(own) // nobody else has it
		}
		return nil, nil, err
	}
	return own, refs, nil
}

// Free releases the team on this rank.
func (t *Team) Free() error {
	switch {
	case t == nil:
		return errNoTeam
	case t == t.job.World || t == t.job.Current():
		return fmt.Errorf("%w: the job's own team lasts until Close", errs.ErrInvalid)
	case t.started.blocksCaller():
		return fmt.Errorf("%w: wait for the team's started collectives first", errs.ErrInvalid)
	}
	return t.Core.Free()
}
