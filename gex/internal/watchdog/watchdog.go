// Package watchdog looks at a rank from the side, so that messages pay nothing for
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
	"github.com/activemsg/activemsg/internal/probe"
	"github.com/activemsg/activemsg/poller"
)

// How often the rank is looked at.
const (
	slowestRound = 250 * time.Millisecond // its counters, and an idle rank's handlers
	busySample   = 50 * time.Millisecond  // its handlers, while traffic flows
	// The same while gexrun makes a report.
	reportSample     = 2 * time.Millisecond
	reportIdleSample = 25 * time.Millisecond
)

// Watchdog watches one rank, from Join until it has closed.
type Watchdog struct {
	engine   *engine.Engine
	teams    *collective.Node
	patience time.Duration // negative: no alarms
	round    time.Duration
	stats    func() ([]byte, error)
	reportTo string
	host     string
	program  string

	crowd    atomic.Int64 // ranks for each core of this host
	sampler  sampler
	hearsay  hearsay
	alarms   alarms
	accounts accounts
	meetings meetings

	lifecycle sync.Mutex
	joins     int // calls under way
	over      bool
	halt      func() // set while the goroutine runs
	listener  *probe.Listener
	job       string // the listener's
}

// Attach returns the watchdog of an engine that has not joined yet. stats returns
// the rank's counters as JSON.
func Attach(e *engine.Engine, teams *collective.Node, patience time.Duration, stats func() ([]byte, error)) *Watchdog {
	w := &Watchdog{engine: e, teams: teams, patience: patience, stats: stats}
	w.host, _ = os.Hostname()
	if len(os.Args) > 0 {
		w.program = filepath.Base(os.Args[0])
	}
	if e.Job.Launcher == "gexrun" {
		w.reportTo = os.Getenv(probe.ReportVariable)
	}
	w.round = slowestRound
	if patience > 0 {
		w.round = min(w.round, patience/8)
	}
	w.sampler.init(e, teams, w.round+min(max(patience/2, 100*time.Millisecond), 2*time.Second))
	w.hearsay.init(e)
	e.Explain, teams.Witness = w.explain, w
	e.OnStart(func() {
		w.lifecycle.Lock()
		defer w.lifecycle.Unlock()
		w.listen()
	})
	e.OnJoin(func(context.Context) error {
		if e.Mesh != nil {
			_, nearby := e.Mesh.Nearby()
			w.crowd.Store(int64(nearby / runtime.NumCPU()))
		}
		return nil
	})
	e.OnStop(func() {
		w.lifecycle.Lock()
		defer w.lifecycle.Unlock()
		_, reason := e.Parting()
		w.over = true
		w.stop(reason)
	})
	return w
}

// Join joins the engine under watch. If the ranks do not meet, nothing is left running.
func (w *Watchdog) Join(ctx context.Context) error {
	w.lifecycle.Lock()
	w.joins++
	if w.halt == nil && !w.over {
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
	w.handIn(failure)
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
		case <-w.hearsay.asked:
			w.hearsay.answer(w.Status())
			continue
		case <-timer.C:
		}
		now := w.engine.Clock.Now()
		due := now >= nextRound
		busy := w.sampler.sampleHandlers(due)
		if due {
			if nextRound > 0 && now-nextRound > w.sampler.pause {
				w.hearsay.forget()
			}
			nextRound, active = now+w.round, w.sampler.sampleProgress() < w.round
			w.patrol()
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
	return min(period*time.Duration(max(1, w.crowd.Load())), w.round)
}
