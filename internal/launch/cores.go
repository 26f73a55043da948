package launch

import (
	"fmt"
	"os"
	"runtime"

	"github.com/activemsg/activemsg/internal/cpu"
)

// shareCores divides this process's cores among the ranks, unless the user has
// set GOMAXPROCS. It returns what to add to their environment, and the cores to
// bind each to, if any.
func (j *Job) shareCores() (env []string, bound [][]int) {
	ranks := j.options.Ranks
	bound = make([][]int, ranks)
	if os.Getenv("GOMAXPROCS") != "" {
		return nil, bound
	}
	// Left to itself, the kernel often wakes a rank on the core where its peer
	// spins. But under a CPU quota the cores are shared with others, and with more
	// ranks than cores only the kernel can balance them.
	if cores := cpu.Cores(); j.options.Bind && ranks <= len(cores) && runtime.GOMAXPROCS(0) >= len(cores) {
		cpu.GroupSiblings(cores)
		for rank := range bound {
			bound[rank] = cores[rank*len(cores)/ranks : (rank+1)*len(cores)/ranks]
		}
	}
	// With a single P, a busy sender would keep its own injector from running.
	return []string{fmt.Sprint("GOMAXPROCS=", max(2, runtime.GOMAXPROCS(0)/ranks))}, bound
}
