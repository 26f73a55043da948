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

func TestAContenderThatAnUnlockMissesGetsTheMutex(t *testing.T) {
	var m Mutex
	m.Lock()
	var contender sync.WaitGroup
	contender.Go(m.Lock)
	for m.sleeper.Load() == nil {
		runtime.Gosched()
	}
	m.held.Store(0)
	contender.Wait()
	require.False(t, m.TryLock())
}

func TestAStarvingContenderIsHandedTheMutex(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var m Mutex
	served := false
	m.Lock()
	go func() {
		m.Lock()
		served = true
		m.Unlock()
	}()
	for !served {
		time.Sleep(longestSleep / 4) // The contender runs only while the lock is held.
		m.Unlock()
		m.Lock()
	}
}

func TestAMutexMayBeSharedWithASynctestBubble(t *testing.T) {
	var m Mutex
	m.Lock()
	go func() {
		for m.sleeper.Load() == nil {
			runtime.Gosched()
		}
		m.Unlock()
	}()
	synctest.Test(t, func(*testing.T) { m.Lock() })
	require.False(t, m.TryLock())
}
