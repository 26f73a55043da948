package release

import (
	"flag"
	"go/ast"
	"go/importer"
	"go/token"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const recordFile = "api.txt"

var (
	record = flag.Bool("record", false, "rewrite "+recordFile)

	publicPackages = []string{module + "/gex", module + "/gex/gextest", module + "/outbuf", module + "/completion"}
	// These pass between gexrun or gextest and the ranks that they start.
	privateVariables = []string{"GEX_LAUNCHER", "GEX_LAUNCHER_REPORT", "GEXTEST_CALL"}
)

func TestAPI(t *testing.T) {
	current := slices.Concat(exportedNames(t), commandFlags(t), variables(t))
	slices.Sort(current)
	current = slices.Compact(current)
	if *record {
		require.NoError(t, os.WriteFile(recordFile, []byte(strings.Join(current, "\n")+"\n"), 0o644))
	}
	text, err := os.ReadFile(recordFile)
	require.NoError(t, err)
	recorded := strings.Split(strings.TrimSpace(string(text)), "\n")
	if gone := without(recorded, current); gone != "" {
		t.Errorf("removed or changed, which breaks programs that use it; put it back:\n%s", gone)
	}
	if added := without(current, recorded); added != "" {
		t.Errorf("new; to promise it in every later release, run make api and commit test/release/%s:\n%s", recordFile, added)
	}
}

func without(lines, others []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) }), "\n")
}

func exportedNames(t *testing.T) []string {
	list := append([]string{"go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, publicPackages...)
	compiled := map[string]string{}
	for line := range strings.Lines(shell{t: t, dir: root}.run(list...)) {
		pkg, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[pkg] = file
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(pkg string) (io.ReadCloser, error) { return os.Open(compiled[pkg]) })
	var lines []string
	for _, name := range publicPackages {
		pkg, err := packages.Import(name)
		require.NoError(t, err)
		lines = append(lines, describe(pkg)...)
	}
	return lines
}

// commandFlags lists the flags that each command both documents and accepts.
func commandFlags(t *testing.T) []string {
	bin, sh := t.TempDir(), shell{t: t, dir: root}
	sh.run("go", "build", "-buildvcs=false", "-o", bin, "./cmd/...")
	var lines []string
	for _, name := range commands(t) {
		program := filepath.Join(bin, name)
		for _, match := range regexp.MustCompile(`(?m)^ +(-[a-z][a-z-]*)`).FindAllStringSubmatch(sh.help(program), -1) {
			out, _ := sh.command(program, match[1]+"=1", "-h").CombinedOutput() // the value may be wrong for it
			assert.NotContains(t, string(out), "not defined")
			lines = append(lines, "flag "+name+" "+match[1])
		}
	}
	return lines
}

func variables(t *testing.T) []string {
	variable := regexp.MustCompile(`^"(GEX(?:TEST)?_[A-Z0-9_]+)"$`)
	var lines []string
	for _, s := range sources(t) {
		for node := range ast.Preorder(s.File) {
			if literal, ok := node.(*ast.BasicLit); ok {
				if match := variable.FindStringSubmatch(literal.Value); match != nil && !slices.Contains(privateVariables, match[1]) {
					lines = append(lines, "variable "+match[1])
				}
			}
		}
	}
	return lines
}
