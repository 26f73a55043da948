package cpu

import (
	"math"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestQuotaIsTheLeastLimitInSight(t *testing.T) {
	const groups, top = "proc/self/cgroup", "sys/fs/cgroup/"
	for name, c := range map[string]struct {
		files map[string]string
		want  float64
	}{
		"no groups":   {nil, math.Inf(1)},
		"no limit":    {map[string]string{groups: "0::/\n", top + "cpu.max": "max 100000\n"}, math.Inf(1)},
		"a container": {map[string]string{groups: "0::/\n", top + "cpu.max": "50000 100000\n"}, 0.5},
		"a parent's": {map[string]string{
			groups: "0::/pod/app\n", top + "pod/app/cpu.max": "400000 100000\n", top + "pod/cpu.max": "150000 100000\n",
		}, 1.5},
		"version 1, in a container that sees the host's path": {map[string]string{
			groups:                                "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n",
			top + "cpu,cpuacct/cpu.cfs_quota_us":  "200000\n",
			top + "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
		}, 2},
		"version 1, no limit": {map[string]string{
			groups: "4:cpu:/\n", top + "cpu/cpu.cfs_quota_us": "-1\n", top + "cpu/cpu.cfs_period_us": "100000\n",
		}, math.Inf(1)},
	} {
		root := fstest.MapFS{}
		for file, text := range c.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		assert.Equal(t, c.want, Quota(root), name)
	}
}
