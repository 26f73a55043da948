//go:build (amd64 || arm64) && !purego

package cpu

import (
	"runtime"
	"sync"
)

// Goroutine returns a non-zero value that no other living goroutine has.
func Goroutine() uint64

// LockedToThread says whether the caller has called runtime.LockOSThread, and not undone it.
// Go tells that only in a stack trace, which costs more than a call to another rank.
func LockedToThread() bool {
	if i := lockWord(); i != 0 {
		return goroutineWord(i) != 0
	}
	return traceSaysLocked()
}

// goroutineWord returns a word of Go's descriptor of the calling goroutine.
func goroutineWord(i int) uint64

// The descriptor names the goroutine's thread in threadWord, and has over searchedWords.
const threadWord, searchedWords = 6, 40

// lockWord returns the word that names the thread only while the goroutine is locked to it,
// or 0 if there is none. Its place depends on Go's version, so a new goroutine tries each.
var lockWord = sync.OnceValue(func() int {
	found := make(chan int)
	go func() { found <- findLockWord() }()
	return <-found
})

func findLockWord() int {
	for i := threadWord + 1; i < searchedWords; i++ {
		runtime.LockOSThread()
		set := goroutineWord(i) != 0 && goroutineWord(i) == goroutineWord(threadWord)
		runtime.UnlockOSThread()
		if set && goroutineWord(i) == 0 {
			return i
		}
	}
	return 0
}

// Pause tells the processor that the caller is spinning.
func Pause()

// prefetchForWrite takes at least one line.
func prefetchForWrite(l Lines)
