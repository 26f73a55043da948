package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/activemsg/activemsg/internal/launch"
)

// An arrival is timed as it comes, since it may wait while the ranks start.
type arrival struct {
	signal syscall.Signal
	at     time.Time
}

func catchSignals() <-chan arrival {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	// Caught, so that a write fails; not ignored, which the ranks would inherit.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return timeArrivals(signals)
}

func timeArrivals(signals <-chan os.Signal) <-chan arrival {
	arrivals := make(chan arrival, 16)
	go func() {
		defer close(arrivals)
		for sig := range signals {
			arrivals <- arrival{sig.(syscall.Signal), time.Now()}
		}
	}()
	return arrivals
}

func relaySignals(signals <-chan arrival, job *launch.Job, hurry func()) {
	asked := requests{}
	for received := range signals {
		switch sig := received.signal; sig {
		case syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP:
			hurry()
			if sig, fresh := asked.add(sig, received.at); fresh {
				job.SignalAll(sig)
				job.SignalAll(syscall.SIGCONT)
			}
		case syscall.SIGTSTP:
			job.SignalAll(sig)
			_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		default:
			job.SignalAll(sig)
		}
	}
}

// echoTime is how soon a signal's repeat is the same request: timeout(1) signals
// both its child and its group, and many programs skip their clean-up at a second.
const echoTime = 100 * time.Millisecond

// requests holds when each signal last asked for the job's end.
type requests map[syscall.Signal]time.Time

// add returns the signal for the ranks, unless this one is an echo.
func (r requests) add(sig syscall.Signal, now time.Time) (_ syscall.Signal, fresh bool) {
	last, repeated := r[sig]
	if repeated && now.Sub(last) <= echoTime {
		return 0, false
	}
	r[sig] = now
	if repeated && sig == syscall.SIGINT {
		return syscall.SIGKILL, true
	}
	return sig, true
}
