package collective

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/errs"
)

const (
	// slowestTick is how often a team in use is looked at.
	slowestTick = time.Second
	// rollCallLead is how long before a deadline the roll call can start.
	rollCallLead = 4 * slowestTick
	// patience is how many answers in a row must say that a neighbour is in
	// Quiesce before that is logged.
	patience = 5
)

// A monitor looks at a team from a timer, so that collectives need neither timer
// nor clock. When it finds the same one running twice, it asks the neighbours in
// the opening exchange where they are, or all members if the deadline is near.
// The answers are therefore in when the deadline comes, and nobody overruns it.
type monitor struct {
	armed    atomic.Bool
	due      atomic.Duration // the deadline since Node.epoch, or 0
	deadline time.Time       // the same deadline, for the team's owner alone

	// Guarded by Team.mu.
	timer   *time.Timer
	next    time.Duration // the deadline that the timer was set for, or 0
	stopped bool
	seen    uint64  // the latest collective at the last tick
	number  uint64  // the collective that roll is for
	roll    []entry // by rank
}

type entry struct {
	presence presence
	repeats  int  // how often in a row it has said so
	asked    bool // a question to it has not been answered yet
}

// A presence is an answer to the question whether a rank has entered a collective.
type presence uint8

const (
	unanswered presence = iota
	arrived
	late
	quiescing // late, and waiting in Quiesce with nothing else to do
	closing   // the same in Close
	freed     // late, and it has freed the team
)

func (w *monitor) stop() {
	w.stopped = true
	if w.timer != nil {
		w.timer.Stop()
	}
}

// armMonitor makes sure, on entering a collective, that the timer is set for ctx's
// deadline.
func (t *Team) armMonitor(ctx context.Context) {
	// Unlike Equal, == takes no time, and a needless call of rearmMonitor is harmless.
	if deadline, _ := ctx.Deadline(); deadline != t.monitor.deadline || !t.monitor.armed.Load() {
		t.rearmMonitor(deadline)
	}
}

func (t *Team) rearmMonitor(deadline time.Time) {
	w := &t.monitor
	var due time.Duration
	w.deadline = deadline
	if !deadline.IsZero() {
		due = deadline.Sub(t.node.epoch)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	w.due.Store(due)
	if soonEnough := due == 0 || w.next != 0 && w.next <= due; !w.armed.Load() || !soonEnough {
		w.seen, w.number = t.number, 0
		t.setTimerLocked()
	}
}

// setTimerLocked brings the ticks closer together as the deadline nears, and
// reports whether it is near.
func (t *Team) setTimerLocked() (near bool) {
	w := &t.monitor
	delay := slowestTick
	w.next = w.due.Load()
	if w.next != 0 {
		left := w.next - time.Since(t.node.epoch)
		delay, near = max(time.Millisecond, min(delay, left/4)), left < rollCallLead
	}
	w.armed.Store(true)
	switch {
	case w.stopped || t.Size() == 1:
	case w.timer == nil:
		w.timer = time.AfterFunc(delay, t.tick)
	default:
		w.timer.Reset(delay)
	}
	return near
}

func (t *Team) tick() {
	number, whom := t.planRollCall()
	for _, r := range whom {
		t.port.Post(t.members[r], startRecord(nil, kindAsk, 0, t.id, number, 0))
	}
}

// planRollCall sets the next tick and returns whom to ask about which collective.
func (t *Team) planRollCall() (number uint64, whom []int) {
	w := &t.monitor
	t.mu.Lock()
	defer t.mu.Unlock()
	// The owner stores progress and then loads armed; we do the reverse.
	w.armed.Store(false)
	p := t.state()
	moved := p.number() != w.seen
	w.seen = p.number()
	if w.stopped || !moved && !p.running() {
		return 0, nil
	}
	near := t.setTimerLocked()
	if moved {
		return 0, nil
	}
	if w.number != p.number() {
		w.number, w.roll = p.number(), make([]entry, t.Size())
		w.roll[t.rank].presence = arrived
	}
	ask := func(r int) {
		if e := &w.roll[r]; !e.asked && e.presence != arrived {
			e.asked, whom = true, append(whom, r)
		}
	}
	for i := range t.steps {
		ask(t.steps[i].Peer)
	}
	for r := 0; near && r < t.Size(); r++ {
		ask(r)
	}
	return w.number, whom
}

// answer tells a job rank whether we have entered a collective of t, which is
// nil if we have not made it or have freed it.
func (n *Node) answer(to int, question header, t *Team, past *freedTeam) {
	var entered uint64
	if t != nil {
		p := t.state()
		entered = p.number()
		if p&suspendedBit != 0 {
			entered--
		}
	} else if past != nil {
		entered = past.number
	}
	number, here := question.number(entered), late
	switch {
	case number <= entered:
		here = arrived
	case past != nil:
		here = freed
	case n.net.Idle():
		for _, other := range *n.teams.Load() {
			if p := other.state(); p.running() && p.op() == OpClose {
				here = closing
			} else if p.running() && p.op() == OpQuiesce {
				here = quiescing
			}
		}
	}
	n.net.Post(to, startRecord(nil, kindAnswer, uint8(here), question.team(), number, 0))
}

func (t *Team) receiveAnswer(peer int, h header) error {
	here, p := presence(h.flag()), t.state()
	if here == unanswered || here > freed {
		return corrupt("an unknown answer")
	}
	t.mu.Lock()
	if w := &t.monitor; p&(runningBit|suspendedBit) == 0 || w.number != p.number() || h.number(w.number) != w.number {
		t.mu.Unlock()
		return nil
	}
	e := &t.monitor.roll[peer]
	if e.presence != here {
		*e = entry{presence: here}
	}
	e.asked = false
	e.repeats++
	repeats, timed := e.repeats, t.monitor.next != 0 && t.monitor.next-time.Since(t.node.epoch) < rollCallLead
	t.mu.Unlock()
	if peers := t.node.PeerStatus; peers != nil && timed && here != arrived {
		peers.Ask(t.members[peer])
	}

	never := func(instead string) {
		_ = t.abandon(p.number(), fmt.Errorf("%w: rank %d called %v, but rank %d %s",
			errs.ErrMismatch, t.node.ownRank(), p.op(), t.members[peer], instead))
	}
	switch {
	case p.op().tallies(): // its neighbours are between two rounds of their own
	case here == freed && repeats == 1:
		never("freed the team")
	case here == closing && repeats == 2:
		// Once could be a gap between two handlers, of which the second makes the call.
		never("called Close")
	case here == quiescing && repeats == patience:
		t.node.log.Warn("a collective waits for a rank that is in Quiesce; unless another goroutine there makes the call, neither can return",
			"call", p.op().String(), "number", p.number(), "team", t.name, "peer", t.members[peer])
	}
	return nil
}

// absent returns whom the roll call found missing from the owner's collective.
func (t *Team) absent() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.monitor.number != t.number {
		return nil
	}
	var absent errs.AbsentError
	elsewhere := map[presence][]int{}
	for r, e := range t.monitor.roll {
		if e.presence == unanswered && e.asked {
			absent.Silent = append(absent.Silent, t.members[r])
		} else if e.presence > arrived {
			absent.Late = append(absent.Late, t.members[r])
			elsewhere[e.presence] = append(elsewhere[e.presence], t.members[r])
		}
	}
	if absent.Late == nil && absent.Silent == nil {
		return nil
	}
	var err error = &absent
	for i, where := range []string{"in Quiesce", "in Close"} {
		if ranks := elsewhere[quiescing+presence(i)]; ranks != nil {
			err = fmt.Errorf("%w (%s: %s)", err, where, errs.Ranks(ranks))
		}
	}
	return err
}
