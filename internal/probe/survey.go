package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/activemsg/activemsg/internal/status"
)

// AnswerTime is how long the tools wait for a rank, unless told otherwise.
const AnswerTime = 2 * time.Second

// atOnce bounds the connections of a survey.
const atOnce = 256

// Job is a job's ranks on this host.
type Job struct {
	Name    string
	View    *status.View
	Answers map[int]*Answer
}

// Program returns the name of the lowest rank's program, if any has answered.
func (j *Job) Program() string {
	for rank := range j.View.Size {
		if r := j.View.Ranks[rank]; r != nil {
			return status.Printable(r.Program)
		}
	}
	return "?"
}

// Places lists where this user's ranks seem to listen.
func Places() (places []Place, _ error) {
	names, err := socketNames()
	again, _ := socketNames() // the kernel's list can skip a socket while others close
	names = append(names, again...)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if p, ok := parsePlace(name); ok {
			places = append(places, p)
		}
	}
	return places, err
}

// Survey asks the ranks, and gives each the time to answer. It returns their jobs,
// sorted by name.
func Survey(ctx context.Context, places []Place, q Question, patience time.Duration) []*Job {
	var (
		mu     sync.Mutex
		jobs   []*Job
		asking sync.WaitGroup
		slots  = make(chan struct{}, atOnce)
	)
	for _, p := range places {
		slots <- struct{}{}
		asking.Go(func() {
			defer func() { <-slots }()
			answer, silent := askOrMiss(ctx, p, q, patience)
			if answer == nil && !silent {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			i := slices.IndexFunc(jobs, func(j *Job) bool { return j.Name == p.Job && j.View.Size == p.Size })
			if i < 0 {
				i, jobs = len(jobs), append(jobs, &Job{p.Job, status.NewView(p.Size), map[int]*Answer{}})
			}
			jobs[i].record(p, answer)
		})
	}
	asking.Wait()
	for _, j := range jobs {
		j.accountForRest()
	}
	slices.SortFunc(jobs, func(a, b *Job) int { return cmp.Compare(a.Name, b.Name) })
	return jobs
}

// askOrMiss returns neither an answer nor silence for a socket that has closed
// meanwhile, or is another user's.
func askOrMiss(ctx context.Context, p Place, q Question, patience time.Duration) (_ *Answer, silent bool) {
	if stopped(p.PID) {
		patience = min(patience, 100*time.Millisecond) // in another PID namespace, that may be any process
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	a, err := ask(ctx, p, q)
	switch {
	case err == nil && a.Status.Rank == p.Rank:
		return a, false
	case errors.Is(err, syscall.EAGAIN): // its backlog is full, so the kernel names no user
		return nil, owned(p.PID)
	}
	// A dial can time out before its context has ended.
	return nil, (ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded)) && !errors.Is(err, errStranger)
}

func (j *Job) record(p Place, a *Answer) {
	switch {
	case a != nil:
		j.Answers[p.Rank], j.View.Ranks[p.Rank] = a, a.Status
	case stopped(p.PID):
		j.View.Absent[p.Rank] = status.Absence{Kind: status.Silent, Detail: fmt.Sprintf(": process %d is stopped", p.PID)}
	default:
		j.View.Absent[p.Rank] = status.Absence{Kind: status.Silent, Detail: fmt.Sprintf(" (process %d)", p.PID)}
	}
}

// accountForRest says of the ranks that have no socket here what the others know.
func (j *Job) accountForRest() {
	v, down := j.View, map[int]string{}
	for _, r := range v.Ranks {
		for rank, why := range r.Down {
			down[rank] = max(down[rank], why)
		}
	}
	for rank := range v.Size {
		if _, absent := v.Absent[rank]; absent || v.Ranks[rank] != nil {
			continue
		}
		v.Absent[rank] = status.Absence{Kind: status.NotFound}
		if why, lost := down[rank]; lost {
			v.Absent[rank] = status.Absence{Kind: status.Gone, Detail: ": " + why}
		}
	}
}
