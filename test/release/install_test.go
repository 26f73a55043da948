//go:build install

package release

import (
	"archive/zip"
	"bytes"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const version = "v0.1.0"

func TestInstallFromGit(t *testing.T) {
	repository := t.TempDir()
	for name, content := range checkout(t) {
		write(t, filepath.Join(repository, name), content)
	}
	// Git may use files only, and finds the module's address in the repository.
	config := filepath.Join(t.TempDir(), "gitconfig")
	write(t, config, fmt.Appendf(nil, `[user]
	name = Test
	email = test@example.invalid
[protocol]
	allow = never
[protocol "file"]
	allow = always
[url %q]
	insteadOf = https://%s
`, fileURL(repository), module))
	git := shell{t, repository, []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + config}}
	git.run("git", "init")
	git.run("git", "add", ".")
	git.run("git", "commit", "-m", "Release")
	git.run("git", "tag", version)
	installAndRun(t, append(git.env, "GONOPROXY="+module, "GOPROXY="+dependencies(t)))
}

func TestInstallFromZip(t *testing.T) {
	files := checkout(t)
	var zipped bytes.Buffer
	archive := zip.NewWriter(&zipped)
	for name, content := range files {
		if under(name, "bench") { // a module of its own
			continue
		}
		w, err := archive.Create(module + "@" + version + "/" + name)
		require.NoError(t, err)
		_, err = w.Write(content)
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())

	proxy := t.TempDir()
	for name, content := range map[string][]byte{
		"list":            []byte(version + "\n"),
		version + ".info": fmt.Appendf(nil, `{"Version":%q}`, version),
		version + ".mod":  files["go.mod"],
		version + ".zip":  zipped.Bytes(),
	} {
		write(t, filepath.Join(proxy, module, "@v", name), content)
	}
	installAndRun(t, []string{"GONOPROXY=none", "GOPROXY=" + fileURL(proxy) + "," + dependencies(t)})
}

// installAndRun acts as a new user with an empty module cache, so that the
// made-up version never enters the real one.
func installAndRun(t *testing.T, env []string) {
	bin := t.TempDir()
	user := shell{t, t.TempDir(), append(env, "GOBIN="+bin, "GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw -buildvcs=false",
		"GOSUMDB=off", "GOWORK=off", "CGO_ENABLED=0")}
	user.run("go", "install", module+"/cmd/...@"+version)
	for _, name := range commands(t) {
		program := filepath.Join(bin, name)
		assert.Regexp(t, `(?is)usage:.*`+name+`.*-version`, user.help(program))
		assert.Contains(t, user.run(program, "-version"), name+" "+version)
	}

	hello, err := os.ReadFile(filepath.Join(root, "examples/hello/main.go"))
	require.NoError(t, err)
	write(t, filepath.Join(user.dir, "main.go"), hello)
	user.run("go", "mod", "init", "hello")
	user.run("go", "get", module+"/gex@"+version)
	user.run("go", "build")
	out := user.run(filepath.Join(bin, "gexrun"), "-n", "4", "-timeout", "1m", "./hello")
	assert.Equal(t, []string{"0 heard hello from 3\n", "1 heard hello from 0\n", "2 heard hello from 1\n", "3 heard hello from 2\n"},
		slices.Sorted(strings.Lines(out)))
}

// checkout returns the files that a commit of the whole working tree would hold.
func checkout(t *testing.T) map[string][]byte {
	files := map[string][]byte{}
	names := shell{t: t, dir: root}.run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	for name := range strings.SplitSeq(strings.TrimSuffix(names, "\x00"), "\x00") {
		if content, err := os.ReadFile(filepath.Join(root, name)); !os.IsNotExist(err) {
			require.NoError(t, err)
			files[name] = content
		}
	}
	return files
}

// dependencies fills the user's own module cache in the ordinary way, and returns it as a proxy.
func dependencies(t *testing.T) string {
	sh := shell{t: t, dir: root}
	sh.run("go", "mod", "download")
	return fileURL(filepath.Join(strings.TrimSpace(sh.run("go", "env", "GOMODCACHE")), "cache", "download"))
}

func fileURL(dir string) string { return (&url.URL{Scheme: "file", Path: dir}).String() }

func write(t *testing.T, name string, content []byte) {
	require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
	require.NoError(t, os.WriteFile(name, content, 0o644))
}
