package main

import (
	"context"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"slices"
)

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
