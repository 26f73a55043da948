package launch

import (
	"cmp"
	"fmt"
	"syscall"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
)

// A rank's first restart is prompt. If its processes go on failing within steadyTime,
// the pause before each doubles, from firstPause to longestPause.
const (
	steadyTime   = 10 * time.Second
	firstPause   = 100 * time.Millisecond
	longestPause = 5 * time.Second
)

// A Restart tells of a failure after which the rank is to start again.
type Restart struct {
	*Failure
	Number, Limit int
	Pause         time.Duration
}

func (r Restart) String() string {
	when := ""
	if r.Pause > 0 {
		when = fmt.Sprint(" in ", r.Pause)
	}
	return fmt.Sprintf("%s; starting it again%s (restart %d of %d)", r.Failure.Error(), when, r.Number, r.Limit)
}

// attempts is what outlasts the processes of a rank.
type attempts struct {
	restarts  int
	nextPause time.Duration
	pending   bool // its next process has yet to start
	dismissed bool // its process was told to end, as it has no job to join
}

// take counts a restart after a process that ran for a time, and returns the pause before it.
func (a *attempts) take(ran time.Duration) (pause time.Duration) {
	if ran < steadyTime {
		pause = a.nextPause
	}
	a.restarts, a.pending, a.nextPause = a.restarts+1, true, min(max(2*pause, firstPause), longestPause)
	return pause
}

// EndRestarts makes every failure from now on final. A signal that follows it reaches every
// process that the job will ever have.
func (j *Job) EndRestarts() { j.endRestarts() }

// restart arranges for a new process in place of one that has failed, or finds that it is too
// late for one. It returns false if the failure is to count as any other, and notes why.
func (s *supervisor) restart(rank int, status syscall.WaitStatus) bool {
	a, r, p := &s.attempts[rank], &s.history.ranks[rank], s.process(rank)
	switch {
	case s.options.Restarts == 0 || s.restarting.Err() != nil:
	case r.left:
		r.remark = "after it had left the job"
	case a.restarts == s.options.Restarts:
		r.remark = "after " + errs.Count(a.restarts, "restart")
	case s.history.over(rank):
		s.history.replace(rank, status)
		s.history.miss(rank)
		return true
	case s.history.first >= 0 && !s.options.KeepGoing: // The job only waits to learn the cause.
	default:
		pause := a.take(time.Since(p.began))
		failed := s.history.replace(rank, status)
		s.announce(p, Restart{failed.failure(rank), a.restarts, s.options.Restarts, pause})
		s.cleaning.Go(func() {
			select {
			case <-time.After(pause):
			case <-s.restarting.Done():
			}
			<-p.cleaned // A child that is left might still hold the rank.
			s.due <- rank
		})
		return true
	}
	return false
}

// announce tells of restarts in their order, and of each after its process's last output.
func (s *supervisor) announce(p *process, r Restart) {
	if s.options.Restarted == nil {
		return
	}
	earlier, done := s.announced, make(chan struct{})
	s.announced = done
	s.copying.Go(func() {
		defer close(done)
		if earlier != nil {
			<-earlier
		}
		<-p.copied
		r.addLastWords()
		s.options.Restarted(r)
	})
}

// startAgain starts the process that restart has arranged for, unless things have changed since.
func (s *supervisor) startAgain(rank int) {
	s.attempts[rank].pending = false
	if s.history.over(rank) {
		s.history.miss(rank)
		return
	}
	switch p, err := s.startSuccessor(rank); {
	case err != nil:
		s.fail(rank, s.history.restore(rank, fmt.Sprintf("and cannot be started again (%v)", err)))
	case p == nil:
		s.fail(rank, s.history.restore(rank, ""))
	default:
		s.history.ranks[rank].process = p
	}
}

// startSuccessor returns no process once restarts have ended.
func (j *Job) startSuccessor(rank int) (p *process, err error) {
	j.starting.Lock()
	defer j.starting.Unlock()
	if j.restarting.Err() == nil {
		p, err = j.startRank(rank)
	}
	if p != nil {
		j.ranks[rank] = p
	}
	return p, err
}

// dismissLatecomers ends the restarted processes that would wait in Join for a job that is over.
func (s *supervisor) dismissLatecomers() {
	if s.options.Restarts == 0 || !s.history.over(-1) {
		return
	}
	for rank := range s.history.ranks {
		a, r := &s.attempts[rank], &s.history.ranks[rank]
		if p := r.process; r.predecessor != nil && !r.exited && !a.pending && !a.dismissed {
			a.dismissed = true
			p.signal(syscall.SIGTERM)
			s.cleaning.Go(func() {
				select {
				case <-p.cleaned:
				case <-time.After(cmp.Or(s.options.termTime, Grace)):
					p.signal(syscall.SIGKILL)
				}
			})
		}
	}
}
