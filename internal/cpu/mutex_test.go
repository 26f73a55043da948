package cpu

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAMutexExcludes(t *testing.T) {
	const goroutines, rounds = 8, 5000
	var m Mutex
	var all sync.WaitGroup
	count := 0
	for g := range goroutines {
		unlock := []func(){m.Unlock, m.UnlockWithFence}[g%2]
		all.Go(func() {
			for i := range rounds {
				m.Lock()
				was := count
				if i%100 == 0 {
					runtime.Gosched() // so that contenders sleep
				}
				count = was + 1
				unlock()
			}
		})
	}
	all.Wait()
	require.Equal(t, goroutines*rounds, count)
}

func TestASleepingContenderGetsTheMutex(t *testing.T) {
	for wait, unlock := range map[time.Duration]func(*Mutex){
		0:            (*Mutex).Unlock,
		longestSleep: func(m *Mutex) { m.held.Store(0) }, // as an Unlock that misses it
	} {
		synctest.Test(t, func(t *testing.T) {
			var m Mutex
			m.Lock()
			start, got := time.Now(), make(chan time.Time)
			go func() {
				m.Lock()
				got <- time.Now()
			}()
			synctest.Wait()
			require.False(t, m.TryLock())
			unlock(&m)
			require.Equal(t, wait, (<-got).Sub(start))
		})
	}
}
