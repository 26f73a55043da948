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

func mpiBuild(flavour, level, source, program string) func(string) []string {
	return func(dir string) []string {
		return []string{"mpicc." + flavour, level, source, "-o", filepath.Join(dir, program)}
	}
}

var gexPrograms = []string{"./cmd/gexrun", "./cmd/gexperf", "./examples/wordcount", "./examples/uts"}

var (
	gexKit     = &kit{name: "gex", build: goBuild("..", gexPrograms...)}
	plainGoKit = &kit{name: "plain Go", build: goBuild(".", "./floor", "./peak", "./serialcount")}
	goPeersKit = &kit{name: "gRPC, drpc and NATS", build: goBuild(".", "./gopeers", "github.com/nats-io/nats-server/v2")}
	serviceKit = &kit{name: "the service", build: goBuild(".", "./service")}
	ucxKit     = &kit{"UCX", []string{"ucx_perftest"}, "ucx-utils", nil}
	openMPIKit = &kit{"Open MPI", []string{"mpicc.openmpi", "mpirun.openmpi", "cc"}, "openmpi-bin libopenmpi-dev gcc", mpiBuild("openmpi", "-O2", "mpi/mpibench.c", "openmpi")}
	kernelsKit = &kit{"Open MPI", openMPIKit.commands, openMPIKit.packages, mpiBuild("openmpi", "-O3", "mpi/kernels.c", "kernels")}
	mpichKit   = &kit{"MPICH", []string{"mpicc.mpich", "mpiexec.mpich", "cc"}, "mpich libmpich-dev gcc", mpiBuild("mpich", "-O2", "mpi/mpibench.c", "mpich")}
)

func (k *kit) installed() bool {
	return !slices.ContainsFunc(k.commands, func(name string) bool {
		_, err := exec.LookPath(name)
		return err != nil
	})
}

// build builds what the tables need, and says how to install what is missing.
func (l *lab) build(ctx context.Context, tables []table) error {
	var kits []*kit
	if l.against != "" {
		if err := l.buildCommit(ctx); err != nil {
			return err
		}
		kits = append(kits, plainGoKit) // its peak times the examples
	}
	for _, t := range tables {
		for _, p := range t.probes() {
			if !slices.Contains(kits, p.kit) {
				kits = append(kits, p.kit)
			}
		}
	}
	for _, k := range kits {
		if !k.installed() {
			log.Printf("%s is missing and is left out; on Debian or Ubuntu: sudo apt-get install %s", k.name, k.packages)
		} else if k.build != nil {
			if _, err := output(ctx, k.build(l.dir)...); err != nil {
				return fmt.Errorf("building %s: %w", k.name, err)
			}
		}
	}
	return nil
}
