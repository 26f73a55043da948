package watchdog

import (
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/activemsg/activemsg/gex/internal/collective"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/peer"
)

const (
	// A process computes if it uses computeTime of CPU within computeWindow. The
	// share is small because many ranks may share a core.
	computeTime   = 20 * time.Millisecond
	computeWindow = time.Second
	// fewTasks is how many concurrent handlers are cheap to count in every sample.
	fewTasks = 64
)

// timed holds a value and the time since which it has been seen unchanged.
type timed[T comparable] struct {
	value T
	since time.Duration
}

func (s *timed[T]) see(value T, now time.Duration) (changed bool) {
	changed = value != s.value
	if changed {
		s.value, s.since = value, now
	}
	return changed
}

// activity is what runs on an endpoint.
type activity struct {
	handler *dispatch.Handler // nil for Do
	running bool
	begun   uint64 // see dispatch.Endpoint.Begun
}

// callback identifies the running completion callback by how many have returned
// before it.
type callback struct {
	running  bool
	returned uint64
}

// sampler learns from repeated looks how long things have lasted.
type sampler struct {
	engine *engine.Engine
	teams  *collective.Node
	// pause is the gap between looks which shows that this process was stopped, as
	// by Ctrl-Z. Its peers may have been too, so that time counts against nothing.
	pause time.Duration

	mu        sync.Mutex
	began     time.Duration // when Join was last called
	looked    time.Duration
	endpoints map[*dispatch.Endpoint]*timed[activity]
	callback  timed[callback]
	events    timed[uint64]        // the sum of all that counts as progress
	moved     time.Duration        // when any of those last changed
	cpu       timed[time.Duration] // the process's CPU time at the start of the current computeWindow
	computed  time.Duration        // when the process was last found computing

	sampled time.Duration
	tasks   map[*dispatch.Handler]int
}

func (s *sampler) init(e *engine.Engine, teams *collective.Node, pause time.Duration) {
	s.engine, s.teams, s.pause = e, teams, pause
	s.endpoints = map[*dispatch.Endpoint]*timed[activity]{}
}

func (s *sampler) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.engine.Clock.Now()
	s.began, s.looked, s.moved, s.sampled = now, now, now, now
	s.cpu, s.computed = timed[time.Duration]{processCPU(), now}, now-time.Hour
}

// sampleHandlers charges the time since the last sample to the handlers that run
// now. It says whether any endpoint has moved on.
func (s *sampler) sampleHandlers(thorough bool) (moved bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.engine.Clock.Now()
	elapsed := min(now-s.sampled, s.pause)
	s.sampled, moved = now, s.lookLocked(now)
	for _, o := range s.endpoints {
		if h := o.value.handler; o.value.running && h != nil && !h.Concurrent {
			h.Time.Add(elapsed)
		}
	}
	if busy, _ := s.engine.Dispatcher.Load(); thorough || busy <= fewTasks {
		s.tasks = s.engine.Dispatcher.Tasks()
	}
	for h, n := range s.tasks {
		if h != nil {
			h.Time.Add(elapsed * time.Duration(n))
		}
	}
	return moved
}

func (s *sampler) lookLocked(now time.Duration) (moved bool) {
	if gap := now - s.looked; gap > s.pause {
		s.moved = now
		s.callback.since += gap
		for _, o := range s.endpoints {
			o.since += gap // not reset, or a stall that goes on would be logged anew
		}
	}
	s.looked = now
	endpoints := s.engine.Dispatcher.Endpoints()
	for _, e := range endpoints {
		if s.endpoints[e] == nil {
			s.endpoints[e] = new(timed[activity])
		}
		h, running := e.Running()
		moved = s.endpoints[e].see(activity{h, running, e.Begun()}, now) || moved
	}
	if len(s.endpoints) > len(endpoints) {
		maps.DeleteFunc(s.endpoints, func(e *dispatch.Endpoint, _ *timed[activity]) bool { return !slices.Contains(endpoints, e) })
	}
	unfinished, ever := s.engine.Completer.Load()
	moved = s.callback.see(callback{unfinished > 0, ever - unfinished}, now) || moved
	if moved {
		s.moved = now
	}
	return moved
}

// sampleProgress returns how long the rank has gone without progress.
func (s *sampler) sampleProgress() time.Duration {
	e := s.engine
	var events uint64
	for _, p := range e.Peers.All() {
		if p.State() != peer.Idle {
			in, out := p.Received(), p.Outbox.Stats()
			events += in.Counted + in.Fragments + out.Sent + out.Fragments
		}
	}
	for _, team := range s.teams.Snapshot() {
		events += team.Number
	}
	cpu := processCPU()

	s.mu.Lock()
	defer s.mu.Unlock()
	now := e.Clock.Now()
	if s.events.see(events, now) {
		s.moved = now
	}
	if computing := cpu-s.cpu.value >= computeTime; computing || now-s.cpu.since >= computeWindow {
		s.cpu = (timed[time.Duration]{cpu, now})
		if computing {
			s.computed = now
		}
	}
	return now - s.moved
}

// longestRun returns how long a plain handler, Do or callback has been running.
func (s *sampler) longestRun(now time.Duration) (longest time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.endpoints {
		if o.value.running {
			longest = max(longest, now-o.since)
		}
	}
	if s.callback.value.running {
		longest = max(longest, now-s.callback.since)
	}
	return longest
}

func processCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // its arguments are valid
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
