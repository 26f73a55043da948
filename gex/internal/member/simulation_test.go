package member

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/errs"
)

var (
	duration  = flag.Duration("stress.time", 0, "how long to go on with random seeds")
	firstSeed = flag.Uint64("stress.seed", 0, "run this seed alone, or with -stress.seeds start from it")
	seedCount = flag.Uint64("stress.seeds", 0, "how many seeds to run")
)

// A job runs on every rank the loop of docs/failure.md: it shrinks its team whenever a
// member is down. A team that is whole may finish, and its ranks then exit.
type job struct {
	*world
	programs []program
	returned map[uint64]uint64 // for each team, the members that have got it from Shrink
	granted  []uint64          // the teams that any member has got
	wentOn   []uint64          // the teams that all their members have got
	restless bool              // ranks shrink late, and exit when they are done or have no majority
	fault    error
}

type program struct {
	id        uint64
	team      []int
	shrinking bool
	failed    bool
}

func upTo(n int) (ranks []int) {
	for rank := range n {
		ranks = append(ranks, rank)
	}
	return ranks
}

func setOf(ranks []int) (set uint64) {
	for _, rank := range ranks {
		set |= 1 << rank
	}
	return set
}

func newJob(size int, seed uint64, tamper func(*node) Network) *job {
	j := &job{world: newWorld(size, seed, tamper), returned: map[uint64]uint64{}}
	for _, n := range j.nodes {
		j.programs = append(j.programs, program{team: upTo(size)})
		n.onDown = func() { j.shrinkIfBroken(n) }
	}
	return j
}

func (j *job) failf(format string, ranks ...uint64) {
	for _, set := range ranks {
		format += fmt.Sprintf(" %08b", set)
	}
	j.fault = cmp.Or(j.fault, errors.New(format))
}

func (j *job) broken(n *node) bool {
	for _, rank := range j.programs[n.rank].team {
		if n.links[rank].down != nil {
			return true
		}
	}
	return false
}

func (j *job) shrinkIfBroken(n *node) {
	p := &j.programs[n.rank]
	if p.shrinking || p.failed || !j.broken(n) {
		return
	}
	p.shrinking = true
	delay := j.upTo(10 * time.Millisecond)
	if j.restless && j.random.IntN(4) == 0 {
		delay = j.upTo(3 * heartbeat)
	}
	n.After(delay, func() {
		n.Enter(Poll{Team: p.id, Members: p.team, Electorate: upTo(len(j.nodes))}, func(o Outcome) {
			n.After(0, func() { j.shrunk(n, o) })
		})
	})
}

func (j *job) shrunk(n *node, o Outcome) {
	p := &j.programs[n.rank]
	n.Accept(p.id, o.Round)
	p.shrinking, p.failed = false, o.Err != nil
	if p.failed {
		if j.restless {
			n.After(j.upTo(heartbeat), func() { n.end(errs.ErrDeparted) })
		}
		return
	}
	team := setOf(o.Survivors)
	p.id, p.team = p.id*1_000_003+team, o.Survivors
	if j.returned[p.id] == 0 {
		for _, other := range j.granted {
			if team&other == 0 {
				j.failf("two teams went on, with no rank in common:", team, other)
			}
		}
		j.granted = append(j.granted, team)
	}
	j.returned[p.id] |= 1 << n.rank
	if j.returned[p.id] == team {
		for _, other := range j.wentOn {
			if both := team & other; both != team && both != other {
				j.failf("two teams went on:", team, other)
			}
		}
		j.wentOn = append(j.wentOn, team)
		if j.restless && j.random.IntN(4) > 0 {
			j.after(j.upTo(time.Millisecond<<j.random.IntN(16)), func() { j.finish(o.Survivors) })
		}
	}
	j.shrinkIfBroken(n)
}

// finish has a team close, if all its members can.
func (j *job) finish(team []int) {
	for _, rank := range team {
		n := j.nodes[rank]
		for _, other := range team {
			if n.ended || n.paused() || n.links[other].down != nil || n.cutFrom(j.nodes[other]) {
				return
			}
		}
	}
	for _, rank := range team {
		j.nodes[rank].end(nil)
	}
}

func (j *job) living() (set uint64) {
	for rank, n := range j.nodes {
		if !n.ended {
			set |= 1 << rank
		}
	}
	return set
}

// settle checks, long after the last fault, that nobody waits and that teams agree.
// It returns the ranks that are going on.
func (j *job) settle() (goingOn uint64) {
	j.run(7 * heartbeat)
	for rank, n := range j.nodes {
		switch p := j.programs[rank]; {
		case n.ended, p.failed:
		case p.shrinking:
			j.failf("a rank still waits in Shrink:", 1<<rank)
		default:
			goingOn |= 1 << rank
			for _, other := range p.team {
				if q := j.programs[other]; j.nodes[other].ended || q.failed || q.id != p.id {
					j.failf("a rank counts on one that is not with it:", 1<<rank, 1<<other)
				}
			}
		}
	}
	return goingOn
}

func (j *job) anyRank() int { return j.random.IntN(len(j.nodes)) }

func (j *job) anyPair() (a, b int) {
	a = j.anyRank()
	return a, (a + 1 + j.random.IntN(len(j.nodes)-1)) % len(j.nodes)
}

// disturb starts a fault that ends by itself within d.
func (j *job) disturb(d time.Duration) {
	a, b := j.anyPair()
	switch kind := j.random.IntN(7); {
	case kind == 0 || j.local:
		j.nodes[a].pause(d, false)
	case kind == 1:
		j.cut(a, b, d)
	case kind == 2:
		j.partition(1<<a, d)
	case kind == 3:
		j.partition(j.random.Uint64(), d)
	case kind == 4:
		j.reset(a, b)
	case kind == 5:
		j.stallLanes(a, b, d)
	default:
		for range 3 {
			a, b = j.anyPair()
			j.cut(a, b, d)
		}
	}
}

// outages checks that no rank is lost to faults shorter than the heartbeat time, or to being busy.
func (j *job) outages() {
	for range 3 {
		length := heartbeat - j.upTo(heartbeat>>j.random.IntN(8))
		if j.random.IntN(4) == 0 {
			length *= 3
			n := j.nodes[j.anyRank()]
			n.heldUp = j.random.IntN(2) == 0
			n.pause(length, true)
		} else {
			j.disturb(length)
			j.after(j.upTo(length/2), func() { j.disturb(length / 2) })
		}
		j.run(length + 3*beat)
	}
	if j.settle() != j.living() || len(j.returned) > 0 {
		j.failf("a healthy rank was lost")
	}
}

// kills checks that ranks which are killed cost no other, whenever that is, and that the
// first is noticed within a second.
func (j *job) kills() {
	j.run(j.upTo(heartbeat))
	first, began := j.anyRank(), j.now
	j.nodes[first].end(nil)
	more := j.random.IntN(len(j.nodes) - 1)
	for range more {
		j.run(j.upTo(time.Millisecond << j.random.IntN(12)))
		j.nodes[j.anyRank()].end(nil)
	}
	// On other hosts, an exit counts only if it is seen by a rank that had reached the victim.
	if goingOn := j.settle(); goingOn != j.living() && (j.local || more == 0) {
		j.failf("of the living, not all went on:", j.living(), goingOn)
	}
	for _, n := range j.nodes {
		if more == 0 && !n.ended && n.links[first].downAt-began > time.Second {
			j.failf("a kill was noticed late by", 1<<n.rank)
		}
	}
}

// quarrel checks that a path which stays broken, or bad bytes on it, cost one of its two ends.
func (j *job) quarrel() {
	if len(j.nodes) < 3 {
		return
	}
	a, b := j.anyPair()
	j.run(j.upTo(heartbeat))
	if j.local {
		j.nodes[a].Send(b, []byte{0xff})
	} else {
		j.cut(a, b, time.Hour)
		j.nodes[a].Send(b, []byte{pingRecord})
	}
	if lost := j.living() &^ j.settle(); bits.OnesCount64(lost) != 1 || lost&(1<<a|1<<b) == 0 {
		j.failf("a quarrel between these cost these:", 1<<a|1<<b, lost)
	}
}

// chaos checks that restless ranks settle after any faults.
func (j *job) chaos() {
	j.restless = true
	j.overlapFaults()
	j.run(9 * heartbeat)
	j.settle()
}

// overlapFaults has faults of any kind and length overlap.
func (j *job) overlapFaults() {
	for range 1 + j.random.IntN(5) {
		if j.random.IntN(6) == 0 {
			j.nodes[j.anyRank()].end(nil)
		} else {
			j.disturb(j.upTo(3 * heartbeat))
		}
		j.run(j.upTo(2 * heartbeat >> j.random.IntN(2) >> (8 * j.random.IntN(2))))
	}
}

// severalPolls checks that agreements end, though they overlap and not all need a majority.
func (j *job) severalPolls() {
	all := upTo(len(j.nodes))
	some := slices.DeleteFunc(upTo(len(j.nodes)), func(int) bool { return j.random.IntN(2) == 0 })
	waits := make([]int, len(j.nodes))
	for _, poll := range []Poll{{Team: 1, Members: all, Electorate: all}, {Team: 2, Members: all}, {Team: 3, Members: some, Electorate: some}} {
		begin := j.upTo(5 * heartbeat)
		for _, rank := range poll.Members {
			n := j.nodes[rank]
			n.onDown = func() {}
			waits[rank]++
			n.After(begin+j.upTo(heartbeat), func() { n.Enter(poll, func(Outcome) { waits[rank]-- }) })
		}
	}
	j.overlapFaults()
	j.run(25 * heartbeat)
	for rank, n := range j.nodes {
		if waits[rank] > 0 && !n.ended {
			j.failf("a rank still waits for one of several agreements:", 1<<rank)
		}
	}
}

func simulate(seed uint64, tamper func(*node) Network) *job {
	if seed%64 == 63 {
		j := newJob(6+int(seed/64%15), seed, tamper)
		j.severalPolls()
		return j
	}
	j := newJob(2+int(seed/8%7), seed, tamper)
	j.local = j.random.IntN(4) == 0
	[]func(){j.outages, j.kills, j.quarrel, j.chaos}[min(seed%8, 3)]()
	return j
}

// TestStress runs a few seeds, or as many as its flags ask for.
func TestStress(t *testing.T) {
	t.Run("fixed", func(t *testing.T) {
		runSeeds(t, 1000, func(seed uint64) error { return simulate(seed, nil).fault })
	})
	t.Run("open", func(t *testing.T) {
		runSeeds(t, 64, func(seed uint64) error { return simulateOpen(seed, nil).fault })
	})
}

// runSeeds takes half of the time that the flags allow.
func runSeeds(t *testing.T, few uint64, run func(seed uint64) error) {
	first, count := *firstSeed, *seedCount
	switch {
	case count > 0:
	case first > 0:
		count = 1
	case *duration > 0:
		first = uint64(rand.Uint32())
	case os.Getenv("GEX_TEST_FULL") == "1":
		count = 30 * few
	default:
		count = few
	}
	seed := first
	for began := time.Now(); seed < first+count || time.Since(began) < *duration/2; seed++ {
		if fault := run(seed); fault != nil {
			t.Errorf("stress.seed=%d: %v", seed, fault)
		}
	}
	t.Logf("seeds %d to %d", first, seed-1)
}

func TestASeedRepeatsItsTrace(t *testing.T) {
	for seed := range uint64(100) {
		require.Equal(t, simulate(seed, nil).trace, simulate(seed, nil).trace, seed)
	}
	for seed := range uint64(8) {
		require.Equal(t, simulateOpen(seed, nil).trace, simulateOpen(seed, nil).trace, seed)
	}
	assert.NotEqual(t, simulate(3, nil).trace, simulate(4, nil).trace)
}

// Each of these gives a Machine a bug, by way of its network.
type (
	// noClock makes every exit look prompt, so that all count.
	noClock struct{ *node }
	// noDecision keeps a leader's decision from one rank.
	noDecision struct{ *node }
)

func (noClock) Now() time.Duration { return time.Second }

func (n noClock) After(d time.Duration, f func()) {
	n.holdUntil = 0 // it would never come
	n.node.After(d, f)
}

func (n noDecision) Send(to int, record []byte) {
	if record[0] != decisionRecord || to != 2 {
		n.node.Send(to, record)
	}
}

func TestTheSimulatorSeesPlantedBugs(t *testing.T) {
	for symptom, tamper := range map[string]func(*node) Network{
		"two teams went on": func(n *node) Network { return noClock{n} },
		"a healthy rank was lost": func(n *node) Network {
			n.hasty = true
			return n
		},
		"still waits in Shrink": func(n *node) Network { return noDecision{n} },
	} {
		seen := false
		for seed := uint64(0); seed < 2000 && !seen; seed++ {
			seen = strings.Contains(fmt.Sprint(simulate(seed, tamper).fault), symptom)
		}
		assert.True(t, seen, symptom)
	}
}
