package cpu

import (
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// Cores returns the CPUs that this process may run on, a bit for each modulo 64.
func Cores() (mask uint64) {
	var set unix.CPUSet
	if unix.SchedGetaffinity(os.Getpid(), &set) != nil {
		return math.MaxUint64
	}
	for core, left := 0, set.Count(); left > 0; core++ {
		if set.IsSet(core) {
			mask, left = mask|1<<(core%64), left-1
		}
	}
	return mask
}
