package bootstrap

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/activemsg/activemsg/internal/notice"
)

// A launcher is known by the variables that it gives each rank.
type launcher struct {
	name string
	mark string // The launcher is in sight if this variable is set.
	rank string
	size string // It is GEX_SIZE if the launcher does not tell.
	id   string // This variable, if any, tells two of its jobs apart.
}

var (
	ownLauncher = &launcher{"environment", "GEX_RANK", "GEX_RANK", "GEX_SIZE", notice.Variable}
	pmiLauncher = &launcher{"PMI", "PMI_FD", "PMI_RANK", "PMI_SIZE", ""}
	torchrun    = &launcher{"torchrun", "WORLD_SIZE", "RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"}
	// A batch script has SLURM_PROCID too, but is no step.
	slurm      = &launcher{bySlurm, "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID"}
	kubernetes = &launcher{"Kubernetes", "JOB_COMPLETION_INDEX", "JOB_COMPLETION_INDEX", "GEX_SIZE", ""}
	pmiPort    = &launcher{"mpiexec -pmi-port", "PMI_PORT", "PMI_ID", "GEX_SIZE", ""}
)

// launchers is in order of preference, since one launcher often sets the
// variables of several.
var launchers = []*launcher{
	ownLauncher,
	pmiLauncher,
	{"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"},
	torchrun,
	slurm,
	{"PMI without PMI_FD", "PMI_SIZE", "PMI_RANK", "PMI_SIZE", ""},
	{"MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", ""},
	{"Flux", "FLUX_TASK_RANK", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_JOB_ID"},
	{"PMIx", "PMIX_RANK", "PMIX_RANK", "GEX_SIZE", "PMIX_NAMESPACE"},
	{"Cray PALS", "PALS_RANKID", "PALS_RANKID", "GEX_SIZE", "PALS_APID"},
	{"Cray ALPS", "ALPS_APP_PE", "ALPS_APP_PE", "GEX_SIZE", ""},
	{"PMI without PMI_SIZE", "PMI_RANK", "PMI_RANK", "GEX_SIZE", ""},
	pmiPort,
	kubernetes,
}

// tellsSize is false if the user has to give the size.
func (l *launcher) tellsSize() bool { return l == ownLauncher || l.size != "GEX_SIZE" }

// values is equal in two environments that have the same rank from l.
func (l *launcher) values(env environment) string {
	values := []string{env(l.mark), env(l.rank), env(l.id)}
	if l.tellsSize() {
		values = append(values, env(l.size))
	}
	return strings.Join(values, "\x00")
}

// agrees reports whether two launchers give this process the same place.
func (l *launcher) agrees(other *launcher, env environment) bool {
	return env(l.rank) == env(other.rank) && (!l.tellsSize() || !other.tellsSize() || env(l.size) == env(other.size))
}

// byHand reports whether a person or a script has set l's variables.
func (l *launcher) byHand(env environment) bool {
	return (l == ownLauncher || l == torchrun) && env(l.id) == ""
}

// disconnected reports whether l passes a descriptor that has not arrived. Other
// launchers hand on its variables, but seldom that.
func (l *launcher) disconnected(env environment) bool {
	switch l {
	case ownLauncher:
		return !l.byHand(env) && !notice.NewSender(env(notice.Variable)).Connected()
	case pmiLauncher:
		var stat unix.Stat_t
		fd, err := strconv.Atoi(env(l.mark))
		return err != nil || unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK
	}
	return false
}

func (l *launcher) title(env environment) string {
	if l == ownLauncher && !l.byHand(env) {
		return Gexrun
	}
	return l.name
}

// describe names l and shows its variables.
func (l *launcher) describe(env environment) string {
	var found []string
	for _, name := range []string{l.rank, l.size, l.mark} {
		if text := name + "=" + env(name); env(name) != "" && (name != l.size || l.tellsSize()) && !slices.Contains(found, text) {
			found = append(found, text)
		}
	}
	return fmt.Sprintf("%s (%s)", l.title(env), strings.Join(found, " "))
}
