package bootstrap

import (
	"fmt"
	"strings"

	"github.com/activemsg/activemsg/internal/notice"
)

// findPlace sets the rank, the size and the launcher.
func (j *Job) findPlace(o Options, env environment) error {
	switch {
	case o.Custom != nil:
		j.Rank, j.Size, j.Launcher, j.carrier = o.Custom.Rank(), o.Custom.Size(), "custom", o.Custom
		return j.checkPlace("the bootstrap's Rank", "the bootstrap's Size")
	case o.Size != 0 || o.Rank != 0:
		j.Rank, j.Size, j.Launcher = o.Rank, o.Size, byConfig
		return j.checkPlace("Config.Rank", "Config.Size")
	}
	j.Size, j.Launcher = 1, noLauncher
	if size, _ := env.number("GEX_SIZE", ""); size == 1 && env("GEX_RANK") == "" {
		if j.Open && o.addr(env) != "" {
			j.log.Warn("gex: running as a job of one rank, since GEX_SIZE is 1 and there is no GEX_RANK; set GEX_RANK=0 to form an open job at GEX_ADDR, or unset GEX_SIZE to join one")
		}
		return nil
	}
	inSight := launchersInSight(env)
	if len(inSight) == 0 && j.Open && o.addr(env) != "" {
		return j.takeAnyRank(env)
	}
	if len(inSight) == 0 {
		return checkAlone(o, env)
	}
	inner := innermost(inSight, env, ancestors())
	if inner.isSlurmShell(env) {
		if env(slurm.size) != "1" {
			j.log.Warn("gex: running as a job of one rank in the shell of srun --pty; start a larger job with srun, or set GEX_SIZE=1 to silence this")
		}
		return checkAlone(o, env)
	}
	l, overruled, err := inner.choose(env)
	if err != nil {
		return err
	}
	if placedByHand(l, env) {
		l = ownLauncher
	}
	if err := j.adopt(l, env); err != nil {
		return err
	}
	if j.Size == 1 && overruled != nil {
		j.log.Warn("gex: running as a job of one rank, since GEX_RANK overrules " + overruled.describe(env) + "; unset GEX_RANK and GEX_SIZE to join that job")
	}
	j.claim.place = l.values(env) + o.addr(env)
	return j.yieldTo(inner.heirs[1:], l, env)
}

// placedByHand reports whether l has only started one process, to which its caller
// gave a rank, as in "GEX_RANK=2 GEX_SIZE=4 mpiexec -n 1".
func placedByHand(l *launcher, env environment) bool {
	return env("GEX_RANK") != "" && ownLauncher.byHand(env) && l.tellsSize() && env(l.size) == "1"
}

// checkAlone refuses settings that were meant for a larger job.
func checkAlone(o Options, env environment) error {
	if size := env("GEX_SIZE"); size != "" {
		return badSetting(fmt.Sprintf("GEX_SIZE is %q, but neither GEX_RANK nor a launcher gives this process a rank: set GEX_RANK, or %s", size, toRunAlone(env)))
	}
	if o.addr(env) != "" {
		return badSetting("the job has an address but this process has no rank: set GEX_RANK and GEX_SIZE, or Config.Rank and Config.Size, or " + toRunAlone(env))
	}
	return nil
}

// toRunAlone returns the remedy that ends most refusals.
func toRunAlone(env environment) string {
	if env("GEX_RANK") != "" {
		return "unset GEX_RANK and set GEX_SIZE=1 to run alone"
	}
	return "set GEX_SIZE=1 to run alone"
}

func (j *Job) adopt(l *launcher, env environment) (err error) {
	j.Launcher = l.title(env)
	// Beside GEX_RANK, GEX_SIZE is the size of that rank's job.
	outerSize := l != ownLauncher && env("GEX_RANK") != ""
	switch {
	case l == pmiPort:
		return badSetting("PMI_PORT is not supported: start mpiexec without -pmi-port, or " + toRunAlone(env))
	case !l.tellsSize() && outerSize:
		return badSetting(fmt.Sprintf("%s started this process inside %s, and does not tell the job's size: unset GEX_RANK, and set GEX_SIZE to the number of ranks",
			l.describe(env), ownLauncher.describe(env)))
	case !l.tellsSize() && env("GEX_SIZE") == "":
		return badSetting(fmt.Sprintf("%s does not tell the job's size, and GEX_SIZE is not set: set it to the number of ranks, with GEX_ADDR and GEX_SECRET, or %s",
			l.describe(env), toRunAlone(env)))
	}
	j.Rank, err = env.number(l.rank, l.mark)
	if err != nil {
		return err
	}
	j.Size, err = env.number(l.size, l.mark)
	if err != nil {
		return err
	}
	if err := j.checkPlace(l.rank, l.size); err != nil {
		return fmt.Errorf("%w; or %s", err, toRunAlone(env))
	}
	if env("GEX_SIZE") != "" && !outerSize {
		if size, err := env.number("GEX_SIZE", l.mark); err != nil || size != j.Size {
			return badSetting(fmt.Sprintf("GEX_SIZE is %q but %s is %d: unset GEX_SIZE", env("GEX_SIZE"), l.size, j.Size))
		}
	}
	switch {
	case j.Launcher == Gexrun:
		j.gexrun = notice.NewSender(env(notice.Variable))
	case l == pmiLauncher:
		j.pmi = &pmi{rank: j.Rank, size: j.Size}
		j.carrier = j.pmi
		j.pmi.fd, err = env.number("PMI_FD", l.mark)
	}
	return err
}

// yieldTo gives up the place if one of the ancestors that have the same variables
// has joined with it.
func (j *Job) yieldTo(ancestors []int, l *launcher, env environment) error {
	pid, taken := j.claim.holder(ancestors)
	switch {
	case !taken:
		return nil
	case j.Size > 1:
		return badSetting(fmt.Sprintf("this process has inherited the variables of %s from process %d, which is that rank: start it with a launcher of its own, or %s",
			l.describe(env), pid, toRunAlone(env)))
	}
	j.Launcher, j.gexrun, j.pmi, j.carrier = noLauncher, notice.Sender{}, nil, nil
	return nil
}

func (j *Job) checkPlace(rankName, sizeName string) error {
	if j.Size < 1 || j.Size > MaxRanks {
		return badSetting(fmt.Sprintf("%s is %d: want 1 to %d", sizeName, j.Size, MaxRanks))
	}
	if j.Open {
		return j.checkOpenPlace(rankName, sizeName)
	}
	if j.Rank < 0 || j.Rank >= j.Size {
		return badSetting(fmt.Sprintf("%s is %d: want 0 to %d, since %s is %d; only an open job (GEX_OPEN=1) can grow", rankName, j.Rank, j.Size-1, sizeName, j.Size))
	}
	return nil
}

// withoutOuterAddr hides the address of a gexrun that is not this job's launcher.
// Each of its ranks may start a job, and those must not meet in one place.
func (j *Job) withoutOuterAddr(env environment) environment {
	nested := j.Launcher != Gexrun && j.Launcher != byConfig && env(notice.Variable) != ""
	return func(name string) string {
		if nested && name == "GEX_ADDR" && strings.HasPrefix(env(name), "@") {
			return ""
		}
		return env(name)
	}
}
