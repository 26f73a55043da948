//go:build compat

package release

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// releaseCommit is the first release, whose programs must keep working.
const releaseCommit = "09b02c2268906a17c32280b792c0541fbade2c22"

func TestCompatWithTheRelease(t *testing.T) {
	user := releasePrograms(t)
	bin := t.TempDir()
	user.run("go", "build", "-o", bin, "./examples/...", module+"/cmd/gexrun")

	out := user.run(filepath.Join(bin, "gexrun"), "-n", "4", "-timeout", "1m", filepath.Join(bin, "hello"))
	assert.Equal(t, []string{"0 heard hello from 3\n", "1 heard hello from 0\n", "2 heard hello from 1\n", "3 heard hello from 2\n"},
		slices.Sorted(strings.Lines(out)))

	// Vet would look for what each Example names in the Example's own folder.
	out = user.run("go", "test", "-count=1", "-vet=off", "-timeout=5m", "-v", "./...")
	for _, name := range []string{"ExampleHandler_Send", "ExampleRuntime_Put", "ExampleAllReduce", "TestExample", "TestEqualsASerialCount"} {
		assert.Contains(t, out, "--- PASS: "+name+" (")
	}
}

// releasePrograms returns a shell in a new module that holds the release's
// examples and Example tests, and takes the library from the working tree.
func releasePrograms(t *testing.T) shell {
	tree, err := filepath.Abs(root)
	require.NoError(t, err)
	git := shell{t: t, dir: tree}
	out, err := git.command("git", "cat-file", "-e", releaseCommit+"^{commit}").CombinedOutput()
	require.NoError(t, err, "the release, commit %s, is not in this checkout: use a full git clone, or in a shallow one run git fetch --unshallow\n%s",
		releaseCommit, out)

	archive := filepath.Join(t.TempDir(), "release.tar")
	git.run("git", "archive", "--output", archive, releaseCommit, "examples", "gex/example*_test.go", "gex/gextest/example*_test.go")
	user := shell{t, t.TempDir(), []string{"GOWORK=off"}}
	user.run("tar", "-xf", archive)

	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(tree, name))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(user.dir, name), content, 0o644))
	}
	// The new module's path lies under the library's, because some of the
	// examples' tests start their ranks with its internal packages.
	user.run("go", "mod", "edit", "-module", module+"/compat", "-require", module+"@v0.0.0", "-replace", module+"="+tree)
	return user
}
