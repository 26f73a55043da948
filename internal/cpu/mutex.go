package cpu

import (
	"sync"
	"sync/atomic"
	"time"
)

// Mutex is a lock for short sections, whose Unlock is an ordinary store on amd64. Against
// sync.Mutex, that gains a quarter in the rate of small messages on a socket. It orders what
// it guards as any lock does, but the holder's later loads may pass Unlock.
//
// Contenders queue, and only the first of them waits for the holder.
type Mutex struct {
	held    Word
	sleeper atomic.Pointer[sleeper] // whoever takes it out wakes it
	queue   sync.Mutex
}

// A sleeper is the first contender. It sleeps on a lock and not on a channel, so that stack
// dumps and testing/synctest take it for what it is.
type sleeper struct {
	asleep   sync.Mutex
	starving bool // its waker tries to take the lock for it
	holds    bool // and has done so
}

// An Unlock can miss a contender that has just announced its sleep. The contender then sees
// that Unlock's store in the spin which follows, unless the store is still on its way. No
// processor promises that it is not, so the sleep also has a limit.
const mutexSpins, longestSleep = 16, time.Millisecond

// TryLock takes the lock if it is free, and says whether it was.
func (m *Mutex) TryLock() bool { return m.held.CompareAndSwap(0, 1) }

// Lock takes the lock.
func (m *Mutex) Lock() {
	if !atomic.CompareAndSwapUint64(&m.held.v, 0, 1) {
		m.contend()
	}
}

// Unlock releases the lock.
func (m *Mutex) Unlock() {
	m.held.Store(0)
	if m.sleeper.Load() != nil {
		m.wake()
	}
}

// UnlockWithFence is an Unlock that no later load passes.
func (m *Mutex) UnlockWithFence() {
	atomic.StoreUint64(&m.held.v, 0)
	if m.sleeper.Load() != nil {
		m.wake()
	}
}

//go:noinline
func (m *Mutex) wake() {
	if s := m.sleeper.Swap(nil); s != nil {
		s.holds = s.starving && m.TryLock()
		s.asleep.Unlock()
	}
}

func (m *Mutex) contend() {
	m.queue.Lock()
	defer m.queue.Unlock()
	for start := time.Now(); !m.seenFree() || !m.TryLock(); {
		s := &sleeper{starving: time.Since(start) > longestSleep}
		s.asleep.Lock()
		m.sleeper.Store(s)
		if m.seenFree() {
			m.wake()
		}
		limit := time.AfterFunc(longestSleep, m.wake)
		s.asleep.Lock()
		limit.Stop()
		if s.holds {
			return
		}
	}
}

// seenFree watches the lock for a fraction of a microsecond.
func (m *Mutex) seenFree() bool {
	for range mutexSpins {
		if m.held.Load() == 0 {
			return true
		}
		Pause()
	}
	return false
}
