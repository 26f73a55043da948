package watchdog

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/activemsg/activemsg/gex/internal/collective"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/status"
	"github.com/activemsg/activemsg/internal/wait"
)

// Status says what the rank is doing. It takes no lock that the program's code
// can hold.
func (w *Watchdog) Status() *status.Rank {
	e := w.engine
	r := &status.Rank{
		Rank: e.Rank, PID: os.Getpid(), Host: w.host, Program: w.program, Phase: status.Running,
		Pending: e.Completions.Len(), Down: map[int]string{}, Alarms: w.alarms.latest(), Held: e.Held(),
		Open: e.Job.Open, Size: e.Size(),
	}
	began := w.sampler.describe(r)
	if !e.Started() {
		r.Phase, r.Waits = status.Joining, []status.Wait{w.joinWait(r.Uptime - began)}
		return r
	}
	if view := w.members.Latest(); view != nil {
		r.View, r.Incarnation = view.Number, e.Directory.Get(e.Rank).Incarnation
	}
	w.listAbsent(r)
	if leaving, _ := e.Peers.Leaving(); leaving {
		r.Phase = status.Leaving
	}
	for _, p := range e.Peers.All() {
		if p.State() != peer.Idle {
			in, out := p.Received(), p.Outbox.Stats()
			r.Sent.Messages, r.Sent.Bytes = r.Sent.Messages+out.Messages, r.Sent.Bytes+out.Bytes
			r.Received.Messages, r.Received.Bytes = r.Received.Messages+in.Messages, r.Received.Bytes+in.PayloadBytes
		}
	}
	for _, endpoint := range e.Dispatcher.Endpoints() {
		r.Inbox, r.Overflow = r.Inbox+endpoint.Backlog(), r.Overflow+endpoint.Overflow.Bytes()
	}
	teams := w.teams.Snapshot()
	for _, t := range teams {
		if t.Running {
			r.Teams = slices.Insert(r.Teams, 0, status.Team{ID: t.ID, Entered: t.Number, Members: t.Members})
		} else if t.Number > 0 {
			r.Teams = append(r.Teams, status.Team{ID: t.ID, Entered: t.Number})
		}
	}
	r.Waits = append(w.listGroupWaits(), w.waits(teams)...)
	return r
}

// listAbsent fills in the ranks that are down, and in an open job tells apart those that have not failed.
func (w *Watchdog) listAbsent(r *status.Rank) {
	for rank := range r.Size {
		entry := w.engine.Directory.Get(rank)
		switch down := entry.Down(); {
		case down == nil:
		case errors.Is(down, directory.ErrVacant):
			r.Vacant = append(r.Vacant, rank)
		case r.Open && (entry.Leaving() != nil || errors.Is(down, errs.ErrFinished)):
			r.Left = append(r.Left, rank)
		default:
			r.Down[rank] = down.Err.Error()
		}
	}
}

// describe fills in the times and the work, and returns when Join was called.
func (s *sampler) describe(r *status.Rank) time.Duration {
	for h, n := range s.engine.Dispatcher.Tasks() {
		what := "a Runtime.Go function"
		if h != nil {
			what = fmt.Sprintf("handler %q", h.Name)
		}
		r.Work = append(r.Work, status.Work{What: what, Goroutines: n})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.engine.Clock.Now()
	s.lookLocked(now)
	r.Uptime, r.Idle, r.Calm = now, now-s.moved, now-s.computed
	for endpoint, o := range s.endpoints {
		if o.value.running {
			r.Work = append(r.Work, status.Work{What: o.value.name(endpoint), For: now - o.since})
		}
	}
	if s.callback.value.running {
		r.Work = append(r.Work, status.Work{What: "a completion callback", For: now - s.callback.since})
	}
	slices.SortFunc(r.Work, func(a, b status.Work) int { return cmp.Or(cmp.Compare(b.For, a.For), cmp.Compare(a.What, b.What)) })
	return s.began
}

func (o activity) name(e *dispatch.Endpoint) string {
	name := "Endpoint.Do"
	if o.handler != nil {
		name = fmt.Sprintf("handler %q", o.handler.Name)
	}
	if e.Name != "" {
		name += fmt.Sprintf(" on endpoint %q", e.Name)
	}
	return name
}

// waits groups the parked waits.
func (w *Watchdog) waits(teams []collective.Status) (waits []status.Wait) {
	parked, now := w.engine.Poller.Parked.List(), w.engine.Clock.Now()
	slices.SortFunc(parked, func(a, b wait.Parked) int { return cmp.Compare(a.Since, b.Since) })
	index := map[string]int{}
	for _, p := range parked {
		key := p.String()
		if i, seen := index[key]; seen {
			waits[i].Goroutines++
			continue
		}
		wait := status.Wait{What: "for " + wait.Reason{What: p.What, Detail: p.Detail, Rank: -1}.String(), Link: "from", Goroutines: 1, For: now - p.Since}
		if team, is := p.Detail.(*collective.Team); is {
			i := slices.IndexFunc(teams, func(t collective.Status) bool { return t.ID == team.ID() && t.Running })
			if i < 0 {
				continue
			}
			wait.What, wait.Link, wait.Team = "in "+collectiveName(teams[i]), "for", team.ID()
		} else {
			wait.On = w.awaited(p.Reason)
			if work, is := p.Detail.(engine.LocalWork); is { // The status lists what is held.
				wait.What = strings.TrimSuffix("for "+p.What+" "+work.BesidesHeld(), ": ")
			}
			if p.Rank < 0 && p.Detail != nil {
				wait.Link = "" // the detail says it all
			}
		}
		index[key], waits = len(waits), append(waits, wait)
	}
	return waits
}

// awaited returns the ranks on which a wait outside a collective may depend.
func (w *Watchdog) awaited(why wait.Reason) (ranks []int) {
	if why.Rank >= 0 {
		return []int{why.Rank}
	}
	if _, is := why.Detail.(*collective.Team); is {
		return nil
	}
	for rank := range w.engine.Size() {
		if w.engine.Completions.Pending(rank) > 0 {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func collectiveName(t collective.Status) string {
	name := fmt.Sprint(t.Op, " ", t.Number)
	switch t.Op {
	case collective.OpQuiesce, collective.OpClose:
		return t.Op.String()
	case collective.OpBarrier:
		name = fmt.Sprint("barrier ", t.Number)
	}
	if t.ID != collective.WorldID {
		name += " of " + t.Name
	}
	return name
}
