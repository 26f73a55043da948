package job

import (
	"context"
	"fmt"

	"github.com/activemsg/activemsg/gex/internal/collective"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
)

var errFixed = fmt.Errorf("%w: the job is fixed: set Config.Open or GEX_OPEN=1 on every rank", errs.ErrInvalid)

func (j *Job) attachViews() {
	j.Engine.OnStart(func() {
		if j.admittedLater() {
			const why = "this process has joined since the job formed; call Runtime.Regroup on every member for a team that has it"
			j.World.Core.Disown(why)
			j.current.Load().quiet.Disown(why)
		}
	})
	j.Member.OnRegroup = func(view directory.View) {
		// This fails only on a member that is leaving or has closed, which needs no team.
		core, err := j.Teams.NewTeam(collective.ID("view", view.Step), fmt.Sprint("the team of view ", view.Number), view.Staying())
		if err != nil {
			return
		}
		if team := (&Team{Core: core, job: j}); j.moveTo(team) == nil {
			j.regrouped.Store(team)
		}
	}
}

func (j *Job) admittedLater() bool { return j.Engine.View.Step > 0 }

// Regroup returns the team of an open job's members, once all have called it.
func (j *Job) Regroup(ctx context.Context) (*Team, error) {
	switch e := j.Engine; {
	case e.Job.Client:
		return nil, e.AsMember()
	case !e.Job.Open:
		return nil, errFixed
	case !e.Started():
		return nil, errs.ErrNotJoined
	case e.Ready() != nil || j.closing.Load():
		return nil, j.Member.WhyClosed()
	case e.MustNotWait():
		return nil, errs.CannotWait("the agreement")
	}
	if err := j.Member.AwaitRegroup(ctx, func() bool { return j.regrouped.Load() != nil }); err != nil {
		return nil, err
	}
	if team := j.regrouped.Swap(nil); team != nil {
		return team, nil
	}
	return nil, fmt.Errorf("%w: another goroutine is in Regroup; call it from one at a time", errs.ErrInvalid)
}

// Leave takes this member out of an open job, once it has finished what it has accepted.
func (j *Job) Leave(ctx context.Context) error {
	switch e := j.Engine; {
	case e.Job.Client:
		return e.AsMember()
	case !e.Job.Open:
		return errFixed
	}
	return j.finish(ctx, func() (func() bool, error) {
		j.Engine.Peers.DismissClients()
		err := j.Member.Drain(ctx)
		if err == nil {
			err = j.Engine.AwaitClients(ctx)
		}
		if err == nil {
			err = j.Engine.AwaitIdle(ctx)
		}
		return neverLate, err
	})
}
