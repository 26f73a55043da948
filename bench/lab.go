package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// runLimit ends a run that hangs.
const runLimit = time.Minute

// A lab is where the programs are built and run.
type lab struct {
	options
	dir    string
	cores  [2]string // those that pinned runs use
	goroot string
}

func newLab(ctx context.Context, dir string, opts options) (*lab, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, err
	}
	if set.Count() < 2 {
		return nil, errors.New("the comparison needs two cores")
	}
	l := &lab{options: opts, dir: dir}
	for core, found := 0, 0; found < 2; core++ {
		if set.IsSet(core) {
			l.cores[found] = strconv.Itoa(core)
			found++
		}
	}
	root, err := output(ctx, "go", "env", "GOROOT")
	l.goroot = strings.TrimSpace(root)
	return l, err
}

func (l *lab) path(program string) string { return filepath.Join(l.dir, program) }

// A kit is the programs of one contestant.
type kit struct {
	name     string
	commands []string // that must be installed
	packages string   // Debian's, that hold them
	build    func(dir string) []string
}

func goBuild(module string, packages ...string) func(string) []string {
	return func(dir string) []string {
		return append([]string{"go", "build", "-C", module, "-o", dir + "/"}, packages...)
	}
}

func mpiBuild(flavour string) func(string) []string {
	return func(dir string) []string {
		return []string{"mpicc." + flavour, "-O2", "mpi/mpibench.c", "-o", filepath.Join(dir, flavour)}
	}
}

var (
	gexKit     = &kit{name: "gex", build: goBuild("..", "./cmd/gexrun", "./cmd/gexperf", "./examples/wordcount", "./examples/uts")}
	plainGoKit = &kit{name: "plain Go", build: goBuild(".", "./floor", "./peak", "./serialcount")}
	goPeersKit = &kit{name: "gRPC, drpc and NATS", build: goBuild(".", "./gopeers", "github.com/nats-io/nats-server/v2")}
	ucxKit     = &kit{"UCX", []string{"ucx_perftest"}, "ucx-utils", nil}
	openMPIKit = &kit{"Open MPI", []string{"mpicc.openmpi", "mpirun.openmpi", "cc"}, "openmpi-bin libopenmpi-dev gcc", mpiBuild("openmpi")}
	mpichKit   = &kit{"MPICH", []string{"mpicc.mpich", "mpiexec.mpich", "cc"}, "mpich libmpich-dev gcc", mpiBuild("mpich")}
)

func (k *kit) installed() bool {
	return !slices.ContainsFunc(k.commands, func(name string) bool {
		_, err := exec.LookPath(name)
		return err != nil
	})
}

// build builds what the tables need, and says how to install what is missing.
func (l *lab) build(ctx context.Context, tables []table) error {
	seen := map[*kit]bool{}
	for _, t := range tables {
		for _, p := range t.probes() {
			if seen[p.kit] {
				continue
			}
			seen[p.kit] = true
			if !p.kit.installed() {
				log.Printf("%s is missing and is left out; on Debian or Ubuntu: sudo apt-get install %s", p.kit.name, p.kit.packages)
			} else if p.kit.build != nil {
				if _, err := output(ctx, p.kit.build(l.dir)...); err != nil {
					return fmt.Errorf("building %s: %w", p.kit.name, err)
				}
			}
		}
	}
	return nil
}

// output runs a command to its end, and returns what it printed.
func output(ctx context.Context, argv ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // lets a launcher end its ranks
	cmd.WaitDelay = 3 * time.Second
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%.300s: %w\n%.2000s", strings.Join(argv, " "), errors.Join(err, ctx.Err()), &stderr)
	}
	return stdout.String(), nil
}
