package bootstrap

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/errs"
)

// The variables of some launchers. No descriptor that they name is open.
const (
	inGexrun   = " GEX_RANK=1 GEX_SIZE=2 GEX_LAUNCHER=9999:1 GEX_ADDR=@gex-1"
	inPMI      = " PMI_FD=9999 PMI_RANK=0 PMI_SIZE=1"
	inOpenMPI  = " OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 PMIX_RANK=3"
	inTorchrun = " RANK=2 WORLD_SIZE=3 TORCHELASTIC_RUN_ID=none"
	inSlurm    = " SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=5"
	meeting    = " GEX_ADDR=node:7 GEX_SECRET=s"
)

// asTask says that Slurm has started this very process.
var asTask = fmt.Sprint(" SLURM_TASK_PID=", os.Getpid())

func TestInnermostLauncherCounts(t *testing.T) {
	variables := map[string]string{"environment": inGexrun, "PMI": inPMI, "Open MPI": inOpenMPI, "torchrun": inTorchrun, "Slurm": inSlurm}
	for outerName, outer := range variables {
		for name, inner := range variables {
			if name == outerName {
				continue
			}
			env := envOf(outer + inner)
			y := innermost(launchersInSight(env), env, func(yield func(int, environment) bool) {
				_ = yield(30, env) && yield(20, envOf(outer)) && yield(10, noEnv)
			})
			chosen, _, err := y.choose(env)
			require.NoError(t, err)
			assert.Equal(t, name, chosen.name, "inside %s", outerName)
			assert.Equal(t, []int{os.Getpid(), 30}, y.heirs)
		}
	}
}

// The test's own ancestors have none of these variables, so all are in one layer.
func TestLaunchersThatCannotBeOrdered(t *testing.T) {
	for env, want := range map[string]string{
		inPMI + inSlurm + inTorchrun + meeting:                                     "torchrun 2/3",
		inGexrun + inSlurm + asTask + meeting:                                      "Slurm 0/5",
		inPMI + inSlurm + asTask + meeting:                                         "Slurm 0/5",
		inGexrun + inSlurm + meeting:                                               "gexrun 1/2",
		inGexrun + inOpenMPI + meeting:                                             "Open MPI 3/4",
		"GEX_RANK=1 GEX_SIZE=2" + inSlurm + asTask + meeting:                       "environment 1/2",
		"PMIX_RANK=0" + inSlurm + meeting:                                          "Slurm 0/5",
		"PMIX_RANK=1" + inSlurm + asTask + meeting:                                 "Slurm 0/5",
		"WORLD_SIZE=8" + inSlurm + meeting:                                         "Slurm 0/5",
		"RANK=0 WORLD_SIZE=4" + inOpenMPI + meeting:                                "Open MPI 3/4",
		"JOB_COMPLETION_INDEX=0" + inTorchrun + meeting:                            "torchrun 2/3",
		"PMIX_RANK=1 GEX_SIZE=2" + meeting:                                         "PMIx 1/2",
		"PALS_RANKID=1 PMI_RANK=1 GEX_SIZE=2" + meeting:                            "Cray PALS 1/2",
		"PMI_RANK=1 PMI_SIZE=4" + meeting:                                          "PMI without PMI_FD 1/4",
		"GEX_SIZE=1" + inPMI + inOpenMPI + inTorchrun + inSlurm + meeting:          "none 0/1",
		"SLURM_PTY_PORT=1" + inSlurm:                                               "none 0/1, with a warning",
		"SLURM_PTY_PORT=1 PMIX_RANK=0 PMI_FD=9999 PMI_RANK=0 PMI_SIZE=5" + inSlurm: "none 0/1, with a warning",
		"SLURM_PTY_PORT=1" + inSlurm + " SLURM_PROCID=1" + meeting:                 "Slurm 1/5",
		"GEX_RANK=0 GEX_SIZE=1" + inSlurm:                                          "environment 0/1, with a warning",
	} {
		var log strings.Builder
		j, err := detect(Options{Log: slog.New(slog.NewTextHandler(&log, nil))}, envOf(env))
		require.NoError(t, err, env)
		got := fmt.Sprintf("%s %d/%d", j.Launcher, j.Rank, j.Size)
		if log.Len() > 0 {
			got += ", with a warning"
		}
		assert.Equal(t, want, got, env)
	}
}

func TestASizeOfOneWarnsAProcessThatMeantToJoin(t *testing.T) {
	var log strings.Builder
	_, err := detect(Options{Open: true, Log: slog.New(slog.NewTextHandler(&log, nil))}, envOf("GEX_SIZE=1"+meeting))
	require.NoError(t, err)
	assert.Contains(t, log.String(), "set GEX_RANK=0 to form an open job at GEX_ADDR, or unset GEX_SIZE to join")
}

func TestRefusalNamesTheLaunchersAndARemedy(t *testing.T) {
	for env, want := range map[string]string{
		inOpenMPI + inTorchrun:             `both Open MPI \(OMPI_COMM_WORLD_RANK=3 .*\) and torchrun \(RANK=2 WORLD_SIZE=3\).*unset`,
		inOpenMPI + inSlurm + asTask:       `both Open MPI .* and Slurm .*unset`,
		inPMI + inSlurm:                    `both PMI .* and Slurm .*GEX_SIZE=1`,
		inGexrun + inOpenMPI:               `\(Open MPI\) does not know where to meet: set GEX_ADDR`,
		"PMIX_RANK=0":                      `PMIx \(PMIX_RANK=0\).*GEX_SIZE is not set.*GEX_SIZE=1`,
		"PALS_RANKID=1":                    `Cray PALS .*GEX_SIZE is not set`,
		"ALPS_APP_PE=1":                    `Cray ALPS .*GEX_SIZE is not set`,
		"PMI_RANK=1 PMI_SIZE=4":            `set GEX_ADDR.*GEX_SIZE=1`,
		"GEX_RANK=1 GEX_SIZE=1":            `unset GEX_RANK and set GEX_SIZE=1`,
		"FLUX_TASK_RANK=0 FLUX_JOB_SIZE=2": `\(Flux\).*set GEX_ADDR`,
	} {
		_, err := detect(Options{}, envOf(env))
		require.ErrorIs(t, err, errs.ErrConfig, env)
		assert.Regexp(t, want, err.Error())
	}
}
