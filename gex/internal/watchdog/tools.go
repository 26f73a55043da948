package watchdog

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/probe"
	"github.com/activemsg/activemsg/internal/status"
	"github.com/activemsg/activemsg/poller"
)

// finalReportTimeout bounds what a stopped gexrun can add to Close or Abort.
const finalReportTimeout = 2 * time.Second

// jobName is equal on a job's ranks. Only under gexrun is it unique before they
// have met, and so it changes then.
func (w *Watchdog) jobName() string {
	switch e := w.engine; {
	case e.Job.Launcher == bootstrap.Gexrun:
		return probe.JobName(os.Getenv("GEX_ADDR"))
	case e.Started():
		return probe.JobName(string(e.JobID[:]))
	case e.Size() == 1 && !e.Job.Admits():
		return probe.JobName(rand.Text())
	default:
		if addr, _ := e.Job.Addr(); addr != "" {
			return probe.JobName(addr)
		}
		return probe.JobName(fmt.Sprint(e.Job.Launcher, os.Getppid()))
	}
}

// listen opens the tools' socket under the job's present name. The job runs
// without it if need be.
func (w *Watchdog) listen() {
	e, job := w.engine, w.jobName()
	if job == w.job || probe.Supported() != nil {
		return
	}
	w.listener.Close()
	w.job = job
	place := probe.NewPlace(job, e.Rank, e.Size())
	if e.Job.Open {
		place.Size = probe.AnySize
	}
	opened := make(chan error)
	go func() { // It exists to set the pprof labels, which the listener's goroutines inherit
		pprof.SetGoroutineLabels(poller.Role(e.Context, "gexstat"))
		var err error
		w.listener, err = probe.Serve(place, func(q probe.Question) probe.Answer { return w.answer(job, q) })
		opened <- err
	}()
	if err := <-opened; err != nil {
		e.Log.Debug("gex: gexstat will not find this rank", "error", err)
	}
}

func (w *Watchdog) answer(job string, q probe.Question) probe.Answer {
	a := probe.Answer{Job: job, Status: w.Status()}
	if q == probe.ForStats || q == probe.ForStacks {
		a.Stats, _ = w.stats() // plain data always marshals
	}
	if q == probe.ForStacks {
		var stacks strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2) // a Builder takes all
		a.Stacks = stacks.String()
	}
	return a
}

// sendFinalReport sends the rank's final status and counters to gexrun, if gexrun
// is making a report.
func (w *Watchdog) sendFinalReport(failure error) {
	if w.reportTo == "" {
		return
	}
	a := w.answer(w.job, probe.ForStats)
	a.Status.Phase = status.Closed
	if failure != nil {
		a.Status.Phase, a.Status.Failure = status.Failed, failure.Error()
	}
	ctx, cancel := context.WithTimeout(context.Background(), finalReportTimeout)
	defer cancel()
	if err := probe.Submit(ctx, w.reportTo, a); err != nil {
		w.engine.Log.Warn("gex: gexrun's report will lack this rank's last counters", "error", err)
	}
}
