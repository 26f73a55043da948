package cpu

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// Cores lists the CPUs that this process may run on, or nil if that is unknown.
func Cores() (cores []int) {
	var set unix.CPUSet
	if unix.SchedGetaffinity(os.Getpid(), &set) != nil {
		return nil
	}
	for core := 0; len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores
}

// GroupSiblings orders cores so that hardware threads of one core are neighbours.
func GroupSiblings(cores []int) {
	first := map[int]int{}
	for _, core := range cores {
		list, _ := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", core))
		sibling := core
		_, _ = fmt.Sscanf(string(list), "%d", &sibling) // if unknown, it stands alone
		first[core] = sibling
	}
	slices.SortStableFunc(cores, func(a, b int) int { return cmp.Compare(first[a], first[b]) })
}

// On calls start on a thread that is bound to the cores, so that a process that
// it starts is too. If the system refuses, or there are none, it just calls it.
func On(cores []int, start func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, set unix.CPUSet
	for _, core := range cores {
		set.Set(core)
	}
	if len(cores) > 0 && unix.SchedGetaffinity(0, &before) == nil && unix.SchedSetaffinity(0, &set) == nil {
		defer func() { _ = unix.SchedSetaffinity(0, &before) }() // it was allowed a moment ago
	}
	return start()
}
