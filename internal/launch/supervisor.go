package launch

import (
	"bufio"
	"cmp"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/activemsg/activemsg/internal/notice"
)

const orphanInterval = 5 * time.Second

// A supervisor decides when a job ends, and why.
type supervisor struct {
	*Job
	inbox    *os.File
	news     chan notice.Notice
	adopting bool

	history *history
	reason  error            // not nil once the job is ending
	settle  <-chan time.Time // ends the wait for a suspect's own exit
	kill    <-chan time.Time
}

func newSupervisor(j *Job, inbox *os.File, adopting bool) *supervisor {
	s := &supervisor{Job: j, inbox: inbox, adopting: adopting, news: make(chan notice.Notice, 64)}
	go func() {
		defer close(s.news)
		for lines := bufio.NewReader(inbox); ; {
			line, _, err := lines.ReadLine()
			if err != nil {
				return
			}
			if n, ok := notice.Parse(string(line)); ok {
				s.news <- n
			}
		}
	}()
	return s
}

// run returns the verdict once every rank has exited.
func (s *supervisor) run() error {
	defer func() {
		s.inbox.Close()
		for range s.news {
		}
	}()
	var orphans <-chan time.Time
	if s.adopting {
		orphans = time.Tick(orphanInterval)
	}
	for s.history = newHistory(len(s.ranks)); s.history.alive > 0; {
		select {
		case n := <-s.news:
			s.handleNotice(n)
		case reason := <-s.stops:
			s.end(reason)
		case <-s.settle:
			s.end(nil)
		case <-s.kill:
			s.SignalAll(syscall.SIGKILL)
		case <-orphans:
			reapOrphans(s.started)
		}
	}
	s.end(nil)
	if ranks := s.history.unclosed(); s.reason == nil && ranks != nil && s.options.Unclosed != nil {
		s.copying.Go(func() { s.options.Unclosed(ranks) })
	}
	return s.reason
}

func (s *supervisor) started(pid int) bool {
	return s.watchdog.is(pid) || slices.ContainsFunc(s.ranks, func(p *process) bool {
		_, exited := p.exitStatus()
		return p.pid == pid && !exited
	})
}

func (s *supervisor) handleNotice(n notice.Notice) {
	s.history.note(n)
	if n.Kind == notice.Exited && s.history.has(n.Rank) {
		if status, exited := s.Status(n.Rank); exited {
			s.history.exit(n.Rank, status)
			if o := s.options; status != 0 && o.KeepGoing && o.Failed != nil && s.reason == nil && s.history.alive > 0 {
				s.copying.Go(func() { o.Failed(failureOf(n.Rank, status)) })
			}
		}
	}
	if s.reason != nil {
		return
	}
	cause, final := s.history.cause()
	switch {
	case cause == nil || s.options.KeepGoing:
		if f := s.history.stranded(); f != nil && cause == nil {
			s.end(f)
		} else if f != nil {
			s.end(nil)
		}
	case final:
		s.end(nil)
	case s.settle == nil:
		s.settle = time.After(Grace)
	}
}

// end fixes the verdict before it signals, so that no rank is blamed for being
// ended. A failure that came before reason takes its place as the first cause.
func (s *supervisor) end(reason error) {
	if s.reason != nil {
		return
	}
	if cause, _ := s.history.cause(); cause != nil {
		reason = errors.Join(reason, cause)
	}
	s.reason = reason
	if s.history.alive > 0 {
		if !s.termed.Load() { // many programs take a second one for an order to skip their clean-up
			s.SignalAll(syscall.SIGTERM)
		}
		s.SignalAll(syscall.SIGCONT)
		s.kill = time.After(cmp.Or(s.options.termTime, Grace))
	}
}
