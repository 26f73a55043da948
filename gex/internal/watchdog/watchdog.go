// Package watchdog observes a rank by sampling, so that messages pay nothing for
// it. One goroutine samples the rank, answers its peers' questions and raises
// the alarm about stalls; a socket answers gexstat and gexrun.
package watchdog

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex/internal/collective"
	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/member"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/probe"
	"github.com/activemsg/activemsg/poller"
)

// How often the rank is looked at.
const (
	slowestRound = 250 * time.Millisecond // its counters, and an idle rank's handlers
	busySample   = 50 * time.Millisecond  // its handlers, while traffic flows
	// While gexrun makes a report, busy and idle handlers are sampled more often.
	reportSample     = 2 * time.Millisecond
	reportIdleSample = 25 * time.Millisecond
)

// Watchdog watches one rank, from Join until it has closed.
type Watchdog struct {
	engine   *engine.Engine
	teams    *collective.Node
	members  *member.Layer
	patience time.Duration // how long a stall lasts before it is logged; if negative, none is
	round    time.Duration // the time between checks for progress and stalls
	stats    func() ([]byte, error)
	reportTo string // where gexrun collects its report, if it makes one
	host     string
	program  string

	ranksPerCore atomic.Int64 // on this host, rounded down
	sampler      sampler
	peerStatus   peerStatus
	alarms       alarms
	accounts     accounts
	groupWaits   groupWaits

	lifecycle sync.Mutex
	joins     int    // calls of Join that are under way
	over      bool   // the engine has stopped
	halt      func() // stops the watchdog's goroutine; nil unless it runs
	listener  *probe.Listener
	job       string // the job name under which listener was opened
}

// Attach returns the watchdog of an engine that has not joined yet. stats returns
// the rank's counters as JSON.
func Attach(e *engine.Engine, teams *collective.Node, members *member.Layer, patience time.Duration, stats func() ([]byte, error)) *Watchdog {
	w := &Watchdog{engine: e, teams: teams, members: members, patience: patience, stats: stats}
	w.host, _ = os.Hostname()
	if len(os.Args) > 0 {
		w.program = filepath.Base(os.Args[0])
	}
	if e.Job.Launcher == bootstrap.Gexrun {
		w.reportTo = os.Getenv(probe.ReportVariable)
	}
	w.round = slowestRound
	if patience > 0 {
		w.round = min(w.round, patience/8)
	}
	w.sampler.init(e, teams, w.round+min(max(patience/2, 100*time.Millisecond), 2*time.Second))
	w.peerStatus.init(e)
	teams.PeerStatus = w
	e.Poller.Explain = w.explain
	e.OnStart(func() {
		w.lifecycle.Lock()
		defer w.lifecycle.Unlock()
		if w.halt == nil { // the process had no rank
			w.start()
		}
		w.listen()
	})
	e.OnJoin(func(context.Context) error {
		if e.Mesh != nil {
			nearby, _ := e.Mesh.Nearby()
			w.ranksPerCore.Store(int64(nearby / runtime.NumCPU()))
		}
		return nil
	})
	e.OnStop(func() {
		w.lifecycle.Lock()
		defer w.lifecycle.Unlock()
		_, reason := e.Peers.Leaving()
		w.over = true
		w.stop(reason)
	})
	return w
}

// Join joins the engine under watch. If the ranks do not meet, nothing is left running.
func (w *Watchdog) Join(ctx context.Context) error {
	w.lifecycle.Lock()
	w.joins++
	if w.halt == nil && !w.over && w.engine.KnowsRank() {
		w.start()
	}
	w.lifecycle.Unlock()

	err := w.engine.Join(ctx)

	w.lifecycle.Lock()
	defer w.lifecycle.Unlock()
	w.joins--
	if w.joins == 0 && !w.engine.Started() {
		w.stop(err)
	}
	return err
}

func (w *Watchdog) start() {
	w.sampler.begin()
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		pprof.SetGoroutineLabels(poller.Role(w.engine.Context, "watchdog"))
		w.run(stopping)
	}()
	w.halt = func() {
		close(stopping)
		<-stopped
	}
	w.listen()
}

func (w *Watchdog) stop(failure error) {
	if w.halt == nil {
		return
	}
	w.halt()
	w.sendFinalReport(failure)
	w.listener.Close()
	w.halt, w.listener, w.job = nil, nil, ""
}

func (w *Watchdog) run(stopping <-chan struct{}) {
	var nextRound time.Duration
	var active bool // in this round or the last
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-stopping:
			return
		case <-w.peerStatus.asked:
			w.peerStatus.answer(w.Status())
			continue
		case <-timer.C:
		}
		now := w.engine.Clock.Now()
		due := now >= nextRound
		busy := w.sampler.sampleHandlers(due)
		if due {
			if nextRound > 0 && now-nextRound > w.sampler.pause {
				w.peerStatus.forget()
			}
			nextRound, active = now+w.round, w.sampler.sampleProgress() < w.round
			w.checkStalls()
		}
		// Only a report is worth waking a rank whose handlers have stood still.
		active = active || busy
		timer.Reset(min(w.period(busy || active && w.reportTo != ""), nextRound-now))
	}
}

// period returns the time between samples, which is longer where ranks share cores.
func (w *Watchdog) period(busy bool) time.Duration {
	period := w.round
	switch {
	case busy && w.reportTo != "":
		period = reportSample
	case busy:
		period = busySample
	case w.reportTo != "":
		period = reportIdleSample
	}
	return min(period*time.Duration(max(1, w.ranksPerCore.Load())), w.round)
}
