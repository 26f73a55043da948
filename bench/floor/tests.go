package main

import (
	"bytes"
	"encoding/binary"
	"log"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Offsets in the shared memory.
const (
	line     = 128
	arrived  = 0
	counters = 4096
	ringAt   = 8192
	ringSize = 1 << 18
)

func (s *side) word(off int) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&s.mem[off])) }

func await(word *atomic.Uint64, least uint64) {
	for word.Load() < least {
		continue
	}
}

func (s *side) flagLatency() float64 {
	const n = 300_000
	mine, theirs := s.word(counters+line*s.me), s.word(counters+line*(1-s.me))
	start := time.Now()
	for i := uint64(1); i <= n; i++ {
		if s.me == 0 {
			mine.Store(i)
		}
		await(theirs, i)
		if s.me == 1 {
			mine.Store(i)
		}
	}
	return time.Since(start).Seconds() * 1e6 / n / 2
}

var handler = func(packet []byte) uint64 { return binary.LittleEndian.Uint64(packet[8:]) }

// ringRate takes a mutex for each send, as a goroutine-safe API must, and
// publishes packets in batches.
func (s *side) ringRate() float64 {
	const n, packet, batch = 6_400_000, 32, 32
	tail, head, ring := s.word(counters), s.word(counters+line), s.mem[ringAt:][:ringSize]
	start := time.Now()
	if s.me == 0 {
		var mu sync.Mutex
		var written, freed uint64
		for i := uint64(1); i <= n; i++ {
			mu.Lock()
			for written+packet-freed > ringSize {
				freed = head.Load()
			}
			p := ring[written%ringSize:]
			binary.LittleEndian.PutUint64(p, 7)
			binary.LittleEndian.PutUint64(p[8:], i)
			written += packet
			if i%batch == 0 {
				tail.Store(written)
			}
			mu.Unlock()
		}
		await(head, written)
		return n / time.Since(start).Seconds() / 1e6
	}
	var read, sum uint64
	for read < n*packet {
		await(tail, read+1)
		for end := tail.Load(); read < end; read += packet {
			sum += handler(ring[read%ringSize:][:packet])
		}
		head.Store(read)
		for start := time.Now(); time.Since(start) < 500*time.Nanosecond; {
			continue // keeps off the writer's cache lines
		}
	}
	if sum != n*(n+1)/2 {
		log.Fatal("the ring lost a packet")
	}
	return 0
}

// move sends or receives all of b, spinning while the socket is not ready.
func move(call uintptr, fd int, b []byte) {
	for len(b) > 0 {
		n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), unix.MSG_DONTWAIT, 0, 0)
		switch {
		case errno == unix.EAGAIN || errno == unix.EINTR:
		case errno != 0:
			log.Fatal(errno)
		case n == 0:
			log.Fatal("the other side hung up")
		default:
			b = b[n:]
		}
	}
}

// calls returns what this side does first and second in a round trip.
func (s *side) calls() (first, second uintptr) {
	if s.me == 0 {
		return unix.SYS_SENDTO, unix.SYS_RECVFROM
	}
	return unix.SYS_RECVFROM, unix.SYS_SENDTO
}

func (s *side) socketLatency(fd int) float64 {
	const n = 12_000
	first, second := s.calls()
	b, start := make([]byte, 24), time.Now()
	for range n {
		move(first, fd, b)
		move(second, fd, b)
	}
	return time.Since(start).Seconds() * 1e6 / n / 2
}

func (s *side) socketBandwidth(fd int) float64 {
	const warm, n = 100, 600
	first, second := s.calls()
	b := bytes.Repeat([]byte{1}, 1<<20)
	stream := func(n int) {
		for range n {
			move(first, fd, b)
		}
		move(second, fd, b[:1])
	}
	stream(warm)
	start := time.Now()
	stream(n)
	return n * float64(len(b)) / time.Since(start).Seconds() / 1e9
}
