package gex

import (
	"context"
	"fmt"
	"slices"

	"github.com/activemsg/activemsg/gex/internal/collective"
	"github.com/activemsg/activemsg/internal/errs"
)

// A Team is an ordered set of ranks that make collective calls together.
//
// All members make the same calls in the same order, with the same root, element
// type and lengths. If they differ, all get an [ErrMismatch] that shows two of
// the calls, no buffer is written, and the team stays usable. Elements hold no
// pointers. A call's dst and src may overlap. Roots are ranks in the team; errors
// name ranks of the job.
//
// A team runs one collective at a time; different teams run in parallel. If a
// member's context ends during a call, or a member is lost, the team is broken
// for good: see [ErrTeamBroken].
type Team struct {
	rt      *Runtime
	core    *collective.Team
	started started
	// founders are the members before any Shrink, if one made this team.
	founders []int
}

// ErrTeamBroken means that a collective could not finish, because a member's
// context ended or a member was lost. Some members may have finished it. Every
// later collective on the team fails with the same cause; to go on, make another
// team.
var ErrTeamBroken = errs.ErrTeamBroken

// AbsentError names the ranks of the job that a collective was waiting for at
// its deadline. Match a *AbsentError with errors.As. Its fields are:
//
//	Late   []int // they said that they had not made the call
//	Silent []int // they did not answer when asked
type AbsentError = errs.AbsentError

// World returns the team of all ranks, in order.
func (rt *Runtime) World() *Team { return rt.world }

// NewTeam returns the team of the given ranks, in that order. They all call it,
// and no others. It does not communicate: the k-th team that each makes from the
// same list is the same team.
func (rt *Runtime) NewTeam(ranks []int) (*Team, error) {
	core, err := rt.teams.Listed(ranks)
	if err != nil {
		return nil, errs.Failed("NewTeam", err)
	}
	return &Team{rt: rt, core: core}, nil
}

// Split is a collective that divides the team. Each member gets the team of those
// that gave its color, ordered by key and then by their rank here, or nil if its
// color is negative.
func (t *Team) Split(ctx context.Context, color, key int) (*Team, error) {
	core, err := t.turn(ctx)
	if err == nil {
		core, err = core.Split(ctx, color, key)
	}
	if core == nil {
		return nil, err
	}
	return &Team{rt: t.rt, core: core}, nil
}

// Rank returns the caller's rank in the team, from 0.
func (t *Team) Rank() int { return t.core.Rank() }

// Size returns the number of members.
func (t *Team) Size() int { return t.core.Size() }

// Ranks returns the members' ranks in the job, indexed by their ranks in the team.
func (t *Team) Ranks() []int { return slices.Clone(t.core.Members()) }

// RankOf returns the rank in the team of a rank of the job, if it is a member.
func (t *Team) RankOf(jobRank int) (rank int, member bool) { return t.core.RankOf(jobRank) }

// Free releases the team on this rank, without waiting for the others. It fails
// while a collective runs or is started, and for the team behind
// [Runtime.Barrier]. Close frees all teams.
func (t *Team) Free() error {
	switch {
	case t == nil || t.core == nil:
		return errs.Failed("Free", errNoTeam)
	case t == t.rt.world || t == t.rt.job.Load().team:
		return errs.Failed("Free", fmt.Errorf("%w: the job's own team lasts until Close", ErrInvalid))
	case t.started.blocksCaller():
		return errs.Failed("Free", fmt.Errorf("%w: wait for the team's started collectives first", ErrInvalid))
	}
	return errs.Failed("Free", t.core.Free())
}

var errNoTeam = fmt.Errorf("%w: no team; get one from Runtime.World, Runtime.NewTeam or Team.Split", ErrInvalid)
