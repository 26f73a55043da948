package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// commitDir holds the programs built from the commit that -against names.
func (l *lab) commitDir() string { return l.path("commit") }

func (l *lab) buildCommit(ctx context.Context) error {
	source := l.path("commit-source")
	if err := exportCommit(ctx, "..", l.against, source); err != nil {
		return err
	}
	if _, err := output(ctx, goBuild(source, gexPrograms...)(l.commitDir())...); err != nil {
		return fmt.Errorf("building %s with the working tree's gexperf: %w", l.against, err)
	}
	if _, err := os.Stat(filepath.Join(source, serviceProgram)); err == nil {
		_, err := output(ctx, goBuild(filepath.Join(source, "bench"), "./service")(l.commitDir())...)
		return err
	}
	return nil
}

// serviceProgram is the commit's own, since it needs that commit's bench/go.mod.
const serviceProgram = "bench/service"

// exportCommit writes a commit's files to the new directory dst. Its gexperf is
// replaced by the working tree's, so that both sides do the same work.
func exportCommit(ctx context.Context, repository, commit, dst string) error {
	git := func(args ...string) error {
		_, err := output(ctx, append([]string{"git", "-C", repository}, args...)...)
		return err
	}
	if err := git("rev-parse", "--verify", "--end-of-options", commit+"^{commit}"); err != nil {
		return fmt.Errorf("-against %q names no commit here; see git log, or in a shallow clone run git fetch --unshallow\n%w", commit, err)
	}
	archive := dst + ".tar"
	if err := git("archive", "--output", archive, "--end-of-options", commit); err != nil {
		return err
	}
	if err := os.Mkdir(dst, 0o755); err != nil {
		return err
	}
	if _, err := output(ctx, "tar", "-xf", archive, "-C", dst); err != nil {
		return err
	}
	const gexperf = "cmd/gexperf"
	if err := os.RemoveAll(filepath.Join(dst, gexperf)); err != nil {
		return err
	}
	err := os.CopyFS(filepath.Join(dst, gexperf), os.DirFS(filepath.Join(repository, gexperf)))
	for _, f := range missingFeatures(ctx, repository, commit) {
		files, failed := filepath.Glob(filepath.Join(dst, gexperf, f.gexperfFiles))
		err = errors.Join(err, failed)
		for _, file := range files {
			err = errors.Join(err, os.Remove(file))
		}
	}
	return err
}

// A feature is a part of the API that older commits lack.
type feature struct {
	source       string // a commit has the feature if it has this path
	gexperfFiles string // a pattern for the files of gexperf that need it
	table        string // the table that needs it
}

func missingFeatures(ctx context.Context, repository, commit string) []feature {
	all := []feature{{"gex/batch.go", "kernels*.go", "kernels"}, {serviceProgram, "poll.go", "services"}}
	return slices.DeleteFunc(all, func(f feature) bool {
		_, err := output(ctx, "git", "-C", repository, "cat-file", "-e", "--end-of-options", commit+":"+f.source)
		return err == nil
	})
}
