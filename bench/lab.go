package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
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
