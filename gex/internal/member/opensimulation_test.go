package member

import (
	"fmt"
	"slices"
	"time"

	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
)

func (j *openJob) anyHost() int { return j.random.IntN(openHosts) }

// anyMember favours the oldest, which leads, and the youngest. It returns nil if none is left.
func (j *openJob) anyMember() *process {
	members := j.members()
	if len(members) == 0 {
		return nil
	}
	return members[[]int{0, len(members) - 1, j.random.IntN(len(members)), j.random.IntN(len(members))}[j.random.IntN(4)]]
}

// soon returns a time on the scale of one record, of one recovery, or of a verdict.
func (j *openJob) soon() time.Duration {
	return j.upTo([]time.Duration{time.Millisecond, 10 * time.Millisecond, 40 * time.Millisecond, time.Second, 2 * j.heartbeat}[j.random.IntN(5)])
}

// join starts an applicant for any rank, or for one that may be free, taken or beyond the size.
func (j *openJob) join() *process {
	if j.random.IntN(3) == 0 {
		return j.apply(directory.AnyRank, j.anyHost())
	}
	rank := j.random.IntN(min(j.latest().Size+3, lastHost))
	return j.apply(rank, rank%openHosts)
}

// churn does something that must cost no other member.
func (j *openJob) churn() {
	p := j.anyMember()
	if p == nil {
		return
	}
	switch kind := j.random.IntN(10); kind {
	case 0, 1:
		j.join()
	case 2:
		a := j.join()
		j.after(j.upTo(40*time.Millisecond), func() { a.exit(nil) })
	case 3, 4, 5, 6, 7:
		if kind > 5 && p.voting() {
			p.leave()
		} else {
			p.exit(nil)
		}
		if j.random.IntN(4) > 0 {
			j.after(j.soon(), func() { j.apply(p.rank, p.host) })
		}
	case 8:
		if !j.local {
			j.reset(p.host, j.anyMember().host)
		}
	default:
		for _, p := range j.members() {
			j.after(j.soon(), p.regroup)
		}
	}
}

// disturb starts a fault that ends by itself within d.
func (j *openJob) disturb(d time.Duration) {
	p, q := j.anyMember(), j.anyMember()
	if p == nil {
		return
	}
	switch kind := j.random.IntN(8); {
	case kind == 0:
		j.processes[len(j.processes)-1].pause(d, false)
	case kind == 1 || j.local:
		p.pause(d, false)
	case kind == 2:
		j.cut(p.host, q.host, d)
	case kind == 3:
		j.partition(1<<p.host, d)
	case kind == 4:
		j.partition(j.random.Uint64(), d)
	case kind == 5:
		j.reset(p.host, q.host)
	case kind == 6:
		j.stallLanes(p.host, q.host, d)
	default:
		for range 3 {
			j.cut(j.anyHost(), j.anyHost(), d)
		}
	}
}

// turnover checks that kills, leaves and joins, at any pace, cost no other member.
func (j *openJob) turnover() {
	j.calm = true
	for range 1 + j.random.IntN(16) {
		j.churn()
		j.run(j.soon() >> (6 * j.random.IntN(2)))
	}
}

// massacre checks that one voter is enough to go on, however soon the others are killed.
func (j *openJob) massacre() {
	// Between hosts, that takes a link to each of them.
	j.calm, j.local = true, j.local || len(j.processes)+2*4 > maxCloseKnit
	for range 1 + j.random.IntN(2) {
		for range j.random.IntN(5) {
			j.join()
		}
		j.run(j.soon())
		spared, pace := j.anyMember(), time.Microsecond<<j.random.IntN(18)
		for _, p := range j.members() {
			if p != spared && j.random.IntN(5) > 0 {
				j.after(j.upTo(pace), func() { p.exit(nil) })
			}
		}
		j.run(j.soon())
	}
}

// succession strikes one leader after another, just as each proposes or commits.
func (j *openJob) succession() {
	j.calm = j.random.IntN(2) == 0 && len(j.processes) < maxCloseKnit/2
	j.churn()
	for range 1 + j.random.IntN(4) {
		j.join()
		steps, members := len(j.steps), j.members()
		if j.random.IntN(2) == 0 {
			j.untilRecovery()
		} else {
			j.runUntil(2*j.heartbeat, func() bool { return len(j.steps) > steps })
			j.run(j.upTo(3 * time.Millisecond))
		}
		i := slices.IndexFunc(members, func(p *process) bool { return !p.ended && !p.givenUp && !p.paused() })
		switch kind := j.random.IntN(4); {
		case i < 0:
		case kind == 0 || j.calm:
			members[i].exit(nil)
		case kind == 1 || j.local:
			members[i].pause(j.upTo(4*j.heartbeat), false)
		case kind == 2:
			j.partition(1<<members[i].host, j.upTo(4*j.heartbeat))
		default:
			j.partition(1<<members[i].host|j.random.Uint64()&j.random.Uint64(), j.upTo(4*j.heartbeat))
		}
	}
	j.run(4 * j.heartbeat)
}

// outages checks that faults well below the heartbeat time cost no member, while others join and leave.
func (j *openJob) outages() {
	j.calm = true
	for range 3 {
		j.join()
		j.run(j.upTo(30 * time.Millisecond))
		j.disturb(j.upTo(j.heartbeat / 2))
		j.join()
		j.run(j.heartbeat + 2*time.Second)
		if p := j.anyMember(); p != nil {
			p.leave()
		}
		j.run(j.heartbeat + 2*time.Second)
	}
}

// split checks that of two sides that stay apart only a majority goes on, whoever applies to them.
func (j *openJob) split() {
	j.local = false
	side, founders := j.random.Uint64(), j.members()
	sideOf := func(p *process) uint64 { return side >> p.host & 1 }
	heal := j.separate(side)
	for range 3 {
		j.run(j.soon())
		j.apply(directory.AnyRank, founders[j.random.IntN(len(founders))].host)
	}
	j.run(8*j.heartbeat + 15*time.Second)
	for _, p := range founders {
		with := slices.DeleteFunc(slices.Clone(founders), func(q *process) bool { return sideOf(q) != sideOf(p) })
		if majority := 2*len(with) > len(founders); majority != (p.lost == nil) {
			j.fail(fmt.Sprintf("%v is with %d of %d, and has the outcome %v", p, len(with), len(founders), p.lost))
		}
	}
	heal()
}

// strayJoiner checks that a newcomer which cannot reach some members costs none of them.
func (j *openJob) strayJoiner() {
	j.local = false
	founders := j.members()
	for range 1 + j.random.IntN(2) {
		j.cut(lastHost, j.anyMember().host, 6*j.heartbeat)
	}
	if j.random.IntN(2) == 0 { // A low rank must not help it.
		founders[0].leave()
		founders = founders[1:]
		j.run(time.Second)
		j.apply(0, lastHost)
	} else {
		j.apply(directory.AnyRank, lastHost)
	}
	j.run(6*j.heartbeat + 5*time.Second)
	for _, p := range founders {
		if p.lost != nil {
			j.fail(fmt.Sprintf("a newcomer has cost %v: %v", p, p.lost))
		}
	}
}

// outcast checks that a fault of any length at one member, or on one path, costs at most that
// member or one end of the path, while others come and go.
func (j *openJob) outcast() {
	for len(j.members()) < 3 {
		j.apply(directory.AnyRank, openHosts+len(j.processes))
		j.run(time.Second)
	}
	members, p, q := j.members(), j.anyMember(), j.anyMember()
	for range j.random.IntN(4) {
		j.after(j.soon(), func() { j.apply(directory.AnyRank, lastHost) })
	}
	j.run(j.upTo(30 * time.Millisecond))
	if steps := len(j.steps); j.random.IntN(2) == 0 { // Only some will hear of a newcomer.
		j.apply(directory.AnyRank, lastHost)
		j.runUntil(time.Second, func() bool { return len(j.steps) > steps })
		j.run(j.upTo(5 * time.Millisecond))
	}
	switch kind, d := j.random.IntN(3), j.upTo(4*j.heartbeat); {
	case kind == 0 || j.local:
		p.pause(d, false)
		q = p
	case kind == 1:
		j.partition(1<<p.host, d)
		q = p
	default:
		j.cut(p.host, q.host, d)
	}
	if other := j.anyMember(); len(members) >= 5 && other.voting() { // Without two, a majority is left.
		j.after(j.upTo(2*j.heartbeat), []func(){func() {}, other.leave, func() { other.exit(nil) }}[j.random.IntN(3)])
	}
	j.run(6*j.heartbeat + 5*time.Second)
	lost := slices.DeleteFunc(members, func(m *process) bool { return m.lost == nil })
	if len(lost) > 1 || len(lost) == 1 && lost[0] != p && lost[0] != q {
		j.fail(fmt.Sprintf("a fault at %v and %v has cost %v", p, q, lost))
	}
}

// comeback checks that a side which the job has gone on without never goes on itself, although
// the others end or are replaced just before it looks for them.
func (j *openJob) comeback() {
	j.local, j.restarts = false, j.random.IntN(2) == 0
	for range j.random.IntN(3) {
		j.join()
	}
	j.run(j.soon())
	p, q, side := j.anyMember(), j.anyMember(), j.random.Uint64()&j.random.Uint64()
	side |= 1 << p.host
	switch j.random.IntN(4) {
	case 0: // One path fails long before the rest.
		j.cut(p.host, q.host, 2*j.heartbeat)
		j.run(j.heartbeat + j.upTo(j.heartbeat))
	case 1:
		p.pause(j.upTo(3*j.heartbeat), false)
	case 2:
		p.garble(q)
	}
	heal := j.separate(side)
	j.runUntil(3*j.heartbeat, func() bool { return j.latest().Index(p.rank) < 0 })
	j.run(j.upTo(10 * time.Millisecond))
	for _, other := range j.members() {
		switch {
		case side>>other.host&1 == 1, j.random.IntN(10) == 0:
		case j.random.IntN(4) == 0 && other.voting():
			other.leave()
		default:
			other.exit(nil)
		}
	}
	j.run(j.soon() / 8)
	heal()
	j.join()
	j.run(3 * j.heartbeat)
}

// garble has a member find bad bytes from this one.
func (p *process) garble(to *process) {
	if l := to.linkTo(p.node); l != nil && l.linked && to != p {
		to.After(0, func() { to.sever(l, errs.ErrCorrupt) })
	}
}

// chaos has everything overlap.
func (j *openJob) chaos() {
	j.restarts = true
	for range 2 + j.random.IntN(14) {
		switch kind, p := j.random.IntN(24), j.anyMember(); {
		case kind == 0 && p != nil:
			p.garble(j.anyMember())
		case kind < 9:
			j.disturb(j.upTo(3 * j.heartbeat))
		default:
			j.churn()
		}
		if j.random.IntN(4) == 0 {
			j.untilRecovery()
		} else {
			j.run(j.soon())
		}
	}
	j.run(3 * j.heartbeat)
}

// untilRecovery runs until some member has accepted a change, so that the next fault meets it.
func (j *openJob) untilRecovery() {
	accepted := func(p *process) bool { return !p.ended && p.Machine != nil && p.open.accepted != nil }
	j.runUntil(2*j.heartbeat, func() bool { return slices.ContainsFunc(j.processes, accepted) })
	j.run(j.upTo(12 * time.Millisecond))
}

func (w *world) runUntil(limit time.Duration, done func() bool) {
	for end := w.now + limit; w.now < end && len(w.agenda) > 0 && !done(); {
		w.run(min(w.agenda[0].at, end) - w.now)
	}
}

func simulateOpen(seed uint64, tamper func(*node) Network) *openJob {
	size := 1 + int(seed/8%8)
	if seed%11 == 10 { // Such a job may stop being close-knit, or start to be.
		size += maxCloseKnit - 3
	}
	j := newOpenJob(size, seed, func(j *openJob) {
		j.local, j.tamper = j.random.IntN(4) == 0, tamper
		// With a short beat, the delays that are not counted in beats weigh more.
		j.beat = []time.Duration{beat, beat, beat, beat, beat, time.Second, 200 * time.Millisecond, 50 * time.Millisecond}[j.random.IntN(8)]
	})
	j.run(j.upTo(j.heartbeat))
	oneFault := []func(){j.split, j.strayJoiner, j.outcast, j.outcast}[j.random.IntN(4)]
	[]func(){j.turnover, j.massacre, j.outages, oneFault, j.comeback, j.succession, j.chaos}[min(seed%8, 6)]()
	j.settle()
	return j
}
