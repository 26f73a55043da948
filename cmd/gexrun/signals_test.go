package main

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEchoedSignalIsOneRequest(t *testing.T) {
	asked, began := requests{}, time.Now()
	for first, second := range map[syscall.Signal]syscall.Signal{syscall.SIGINT: syscall.SIGKILL, syscall.SIGTERM: syscall.SIGTERM, syscall.SIGHUP: syscall.SIGHUP} {
		var passed []syscall.Signal
		for _, after := range []time.Duration{0, time.Millisecond, time.Second, time.Second + time.Millisecond} {
			if sig, fresh := asked.add(first, began.Add(after)); fresh {
				passed = append(passed, sig)
			}
		}
		assert.Equal(t, []syscall.Signal{first, second}, passed)
	}
}

func TestSignalsAreTimedBeforeTheyAreRelayed(t *testing.T) {
	signals := make(chan os.Signal)
	defer close(signals)
	arrivals := timeArrivals(signals)
	signals <- syscall.SIGINT
	signals <- syscall.SIGCONT // taken only once the first has its time
	between := time.Now()
	signals <- syscall.SIGINT
	first, _, second := <-arrivals, <-arrivals, <-arrivals
	assert.False(t, first.at.After(between))
	assert.False(t, second.at.Before(between))
}
