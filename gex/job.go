package gex

import (
	"context"

	"github.com/activemsg/activemsg/gex/internal/collective"
)

// A job is the ranks that Barrier, Quiesce and Close involve. Quiescence has a
// team of its own, so that it can run beside the program's collectives.
type job struct {
	team  *Team
	quiet *collective.Team
}

func (rt *Runtime) makeWorld() error {
	all := make([]int, rt.Size())
	for r := range all {
		all[r] = r
	}
	rt.teams = collective.Attach(rt.engine)
	core, err := rt.teams.NewTeam(collective.ID("world"), "the world", all)
	if err != nil {
		return err
	}
	core.UseMailboxes()
	rt.world = &Team{rt: rt, core: core}
	return rt.moveJob(rt.world)
}

// moveJob makes Barrier, Quiesce and Close involve the members of team, which
// all call it. It does not communicate.
func (rt *Runtime) moveJob(team *Team) error {
	quiet, err := rt.teams.NewTeam(collective.ID("quiescence", team.core.ID()), "quiescence", team.core.Members())
	if err == nil {
		rt.job.Store(&job{team, quiet})
	}
	return err
}

// Barrier is the world's [Team.Barrier]: it returns once every rank has called it.
func (rt *Runtime) Barrier(ctx context.Context) error { return rt.job.Load().team.Barrier(ctx) }

func (rt *Runtime) quiesce(ctx context.Context, closing bool) (late func() bool, err error) {
	team := rt.job.Load().quiet
	return rt.engine.Quiesce(ctx, team.Members(), team.Quiescence(closing))
}
