package gex

import (
	"context"
	"iter"
	"slices"

	"github.com/activemsg/activemsg/gex/internal/member"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
)

// A Member is one process of a job.
type Member struct {
	Rank int
	// Incarnation tells apart the processes that have had the rank. It is the number of the
	// view that admitted this one, which is 1 for those with which the job formed.
	Incarnation uint64
}

// A JobView is who is in the job. Views are numbered from 1, and a number means the same on
// every member. A fixed job has only the first.
type JobView struct {
	Number uint64
	// Members is in the order of the ranks.
	Members []Member
	// Joined, Left and Failed say how the view differs from the one before. A rank that restarts
	// may be in two of them. They are empty in the first view that a process has.
	Joined, Left, Failed []Member
}

// IsOpen says whether the runtime is, or is to be, the member of an open job.
func (rt *Runtime) IsOpen() bool { return rt.engine.Job.Open }

// Incarnation returns this process's incarnation: see [Member]. It is 0 before Join.
func (rt *Runtime) Incarnation() uint64 {
	if !rt.engine.Started() {
		return 0
	}
	return rt.engine.Directory.Get(rt.engine.Rank).Incarnation
}

// View returns the present view. Before Join it is zero, and after the runtime has closed it is the last.
func (rt *Runtime) View() JobView {
	if installed := rt.job.Member.Latest(); installed != nil {
		return viewOf(installed)
	}
	return JobView{}
}

// Views yields the present view and then each later one, in order and without a gap. The runtime
// never waits for the loop. Once a view is yielded, messages to a rank go to the member that it
// names, or to a later one.
//
// The last pair has an error: ErrNotJoined, ErrClosed, or that of ctx. If this member has lost its
// place, the runtime closes by itself, and the error also matches ErrExpelled or ErrNoMajority.
// The process can then join again with a new runtime.
func (rt *Runtime) Views(ctx context.Context) iter.Seq2[JobView, error] {
	return func(yield func(JobView, error) bool) {
		layer := rt.job.Member
		installed, err := layer.Latest(), errs.ErrNotJoined
		for number := uint64(0); installed != nil; installed, err = layer.Next(ctx, installed) {
			if installed.Number != number && !yield(viewOf(installed), nil) {
				return
			}
			number = installed.Number
		}
		yield(JobView{}, errs.Failed("Views", err))
	}
}

func viewOf(installed *member.Installed) JobView {
	staying := slices.DeleteFunc(slices.Clone(installed.Members), func(m directory.Member) bool { return m.Leaving })
	return JobView{installed.Number, membersOf(staying), membersOf(installed.Joined), membersOf(installed.Left), membersOf(installed.Failed)}
}

func membersOf(list []directory.Member) (members []Member) {
	for _, m := range list {
		members = append(members, Member{m.Rank, m.Incarnation})
	}
	slices.SortFunc(members, func(a, b Member) int { return a.Rank - b.Rank })
	return members
}

// Regroup is called by every member of an open job, and returns the team of those, in the order
// of their ranks. Barrier, Quiesce and Close involve that team from then on. It works whoever
// joins, leaves or dies meanwhile: it waits for a member that joins to call it too.
//
// All get the same team. A team is made of incarnations, so it is broken for good once a member
// has gone, even if the rank returns; then regroup again, and free the old team. If ctx ends first,
// the others may still count this member in, and the next call returns that team.
func (rt *Runtime) Regroup(ctx context.Context) (*Team, error) {
	team, err := rt.job.Regroup(ctx)
	if err != nil {
		return nil, errs.Failed("Regroup", err)
	}
	return &Team{rt, team}, nil
}

// Leave takes this member out of an open job, which goes on, and frees the runtime. From the view
// that says so, new messages, calls and accesses to this rank fail with ErrNotSent and ErrDeparted.
// Leave waits until those that were accepted have ended, open streams included, and so have this
// rank's own handlers and the goroutines started with Go. Its peers see no failure.
//
// If ctx ends first, it leaves all the same, and cuts off what is left. Like Close, it returns
// the errors that no caller waited for.
func (rt *Runtime) Leave(ctx context.Context) error { return errs.Failed("Leave", rt.job.Leave(ctx)) }
