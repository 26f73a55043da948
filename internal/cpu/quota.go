package cpu

import (
	"fmt"
	"io/fs"
	"math"
	"path"
	"slices"
	"strings"
)

// Quota returns how many cores' worth of time the process's control groups allow
// it, or +Inf if there is no limit. root is the file system, in which the groups
// are mounted at the usual place.
func Quota(root fs.FS) float64 {
	read := func(name ...string) string {
		text, _ := fs.ReadFile(root, path.Join(name...)) // a missing file sets no limit
		return strings.TrimSpace(string(text))
	}
	cores := math.Inf(1)
	for line := range strings.Lines(read("proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3) // number, controllers, group
		if len(fields) < 3 || fields[1] != "" && !slices.Contains(strings.Split(fields[1], ","), "cpu") {
			continue
		}
		// Every ancestor's limit counts. In a container, the top one may be the only one in sight.
		for group, last := path.Clean("/"+fields[2]), ""; group != last; group, last = path.Dir(group), group {
			dir := path.Join("sys/fs/cgroup", fields[1], group)
			limit := read(dir, "cpu.max") // version 2; version 1 names its controllers
			if fields[1] != "" {
				limit = read(dir, "cpu.cfs_quota_us") + " " + read(dir, "cpu.cfs_period_us")
			}
			var quota, period float64
			if _, err := fmt.Sscan(limit, &quota, &period); err == nil && quota > 0 && period > 0 {
				cores = min(cores, quota/period)
			}
		}
	}
	return cores
}
