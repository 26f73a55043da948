package stress

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/internal/fault"
)

// phases is how often a round works and then quiesces.
const phases = 2

// operations is how many the workers of a round share in each phase.
func operations() int {
	if *duration > 0 || *onlySeed != 0 || os.Getenv("GEX_TEST_FULL") == "1" {
		return 600
	}
	return 250
}

// A round is one job, with settings drawn from a seed.
type round struct {
	seed                  uint64
	ranks, workers, steps int
	config                gex.Config
	// One in so many writes is refused, and reads or writes are cut short; 0 is never.
	refusals, cuts uint64
	// checks compare the model with what happened, once the job has closed.
	checks []func() error
}

func newRound(seed uint64) *round {
	r := &round{seed: seed}
	rng := r.random()
	r.ranks, r.workers = pick(rng, 1, 2, 2, 3, 3, 4, 5), pick(rng, 1, 2, 4, 8)
	r.steps = max(16, operations()/r.ranks/r.workers)
	r.refusals, r.cuts = pick[uint64](rng, 0, 3, 10, 50), pick[uint64](rng, 0, 2, 10)
	r.config = gex.Config{
		Transport: []string{"shm", "unix", "tcp"}[seed%3],
		Checksum:  pick(rng, "auto", "on", "off"),
		Limits: gex.Limits{
			Window:       pick(rng, 1<<10, 4<<10, 32<<10, 0),
			LargeBudget:  pick(rng, 1, 64<<10, 0),
			BufferSize:   pick(rng, 1<<10, 1<<10, 4<<10, 64<<10),
			FragmentSize: pick(rng, 200, 1<<10, 16<<10, 0),
			RingSize:     pick(rng, 4<<10, 4<<10, 64<<10, 0),
		},
	}
	r.config.Limits.BufferBudget = r.config.Limits.BufferSize * pick(rng, 1, 2, 32)
	if r.config.Transport == "tcp" {
		r.config.Lanes, r.config.TLS = pick(rng, 1, 1, 3), rng.IntN(4) == 0
	} else if runtime.GOOS != "linux" {
		r.config.Transport = "unix"
	}
	r.config.Spin = pick(rng, 0, 0, -1, 5*time.Microsecond)
	return r
}

func (r *round) String() string {
	c := r.config
	return fmt.Sprintf("%d ranks of %d workers on %s, checksum %s, lanes %d, TLS %t, spin %v, refusals 1/%d, cuts 1/%d, %+v",
		r.ranks, r.workers, c.Transport, c.Checksum, c.Lanes, c.TLS, c.Spin, r.refusals, r.cuts, c.Limits)
}

// random returns the round's stream of numbers with the given name.
func (r *round) random(name ...int) *rand.Rand {
	var stream uint64
	for _, n := range name {
		stream = mix(stream + uint64(n))
	}
	return rand.New(rand.NewPCG(mix(r.seed), stream))
}

func (r *round) hooks(rank int) fault.Hooks {
	var writes, reads atomic.Uint64
	roll := func(count *atomic.Uint64) uint64 { return mix(mix(r.seed+uint64(rank)<<48) + count.Inc()) }
	cut := func(n int, dice uint64) int {
		if r.cuts == 0 || n == 0 || dice>>8%r.cuts != 0 {
			return n
		}
		return 1 + int(dice>>32)%min(n, []int{16, n}[dice>>24&1])
	}
	if r.refusals == 0 && r.cuts == 0 {
		return fault.Hooks{} // which leaves the fastest paths on
	}
	return fault.Hooks{
		Read: func(n int) int { return cut(n, roll(&reads)>>1) },
		Write: func(n int) int {
			dice := roll(&writes) >> 1
			if r.refusals > 0 && dice%r.refusals == 0 {
				return 0
			}
			return cut(n, dice)
		},
	}
}

// size returns a payload size: mostly small, often near a threshold, at times large.
func (r *round) size(rng *rand.Rand) int {
	l := r.config.Limits
	switch rng.IntN(16) {
	case 0:
		return 0
	case 1, 2:
		return max(0, min(pick(rng, l.Window, l.BufferSize, l.FragmentSize, l.RingSize), 64<<10)+16-rng.IntN(200))
	case 3:
		return rng.IntN(pick(rng, 8<<10, 8<<10, 32<<10, 160<<10))
	}
	return rng.IntN(pick(rng, 16, 128, 900))
}

// pattern returns n bytes that depend on key and on their position.
func pattern(key uint64, n int) []byte {
	b := make([]byte, 0, n+8)
	for word := mix(key); len(b) < n; word += 0x9e3779b97f4a7c15 {
		b = binary.LittleEndian.AppendUint64(b, word)
	}
	return b[:n]
}

// verify checks that b is pattern(key, n).
func verify(b []byte, key uint64, n int) error {
	want := pattern(key, n)
	if bytes.Equal(b, want) {
		return nil
	}
	at := 0
	for at < min(len(b), n) && b[at] == want[at] {
		at++
	}
	return fmt.Errorf("got %d bytes for %d, the first wrong one at %d", len(b), n, at)
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// mix is the SplitMix64 step.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
