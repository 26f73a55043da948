package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// figure writes three significant digits, with no exponent.
func figure(v float64) string {
	switch {
	case math.IsNaN(v):
		return "n/a"
	case v == 0:
		return "0"
	}
	return strconv.FormatFloat(v, 'f', max(0, 2-int(math.Floor(math.Log10(v)))), 64)
}

func withRange(values []float64) string {
	if len(values) < 2 {
		return figure(median(values))
	}
	return fmt.Sprintf("%s (%s–%s)", figure(median(values)), figure(slices.Min(values)), figure(slices.Max(values)))
}

func bytesText(n int) string {
	switch {
	case n >= mib:
		return fmt.Sprint(n/mib, " MiB")
	case n >= kib:
		return fmt.Sprint(n/kib, " KiB")
	}
	return fmt.Sprint(n, " B")
}

// markdown aligns its columns, so that it reads well in a terminal too.
func (t table) markdown(res results) string {
	lines := [][]string{t.header, slices.Repeat([]string{"---"}, len(t.header))}
	for _, r := range t.rows {
		lines = append(lines, append([]string{r.label}, r.cells(res)...))
	}
	widths := make([]int, len(t.header))
	for _, cells := range lines {
		for i, cell := range cells[:len(cells)-1] {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var b strings.Builder
	for _, cells := range lines {
		for i, cell := range cells {
			fmt.Fprintf(&b, "| %-*s ", widths[i], cell)
		}
		b.WriteString("|\n")
	}
	return b.String()
}

// publish writes a table into the page, and its chart beside it.
func (l *lab) publish(ctx context.Context, t table, res results) error {
	old, err := os.ReadFile(l.doc)
	if err != nil {
		return err
	}
	text := fmt.Sprintf("%s\nMedians of %d rounds.\n", t.markdown(res), t.rounds)
	if t.chart != nil {
		name := t.name + ".svg"
		if err := os.WriteFile(filepath.Join(filepath.Dir(l.doc), name), []byte(t.chart(res)), 0o644); err != nil {
			return err
		}
		text = fmt.Sprintf("![Latency and bandwidth by message size](%s)\n\n%s", name, text)
	}
	page, err := replaceSection(string(old), t.name, text)
	if err == nil {
		page, err = replaceSection(page, "machine", describeMachine(ctx))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", l.doc, err)
	}
	log.Printf("writing table %s to %s", t.name, l.doc)
	return os.WriteFile(l.doc, []byte(page), 0o644)
}

func replaceSection(page, name, text string) (string, error) {
	begin, end := "<!-- bench:"+name+" -->\n", "<!-- /bench:"+name+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("add the lines %q and %q where the text should go", strings.TrimSpace(begin), end)
	}
	return before + begin + "\n" + text + "\n" + end + after, nil
}

func describeMachine(ctx context.Context) string {
	find := func(pattern string, argv ...string) string {
		out, _ := output(ctx, argv...) // a failure leaves nothing to find
		if m := regexp.MustCompile(pattern).FindStringSubmatch(out); m != nil {
			return m[1]
		}
		return "n/a"
	}
	const version = `(\d+\.\d+\.\d+)`
	module := func(path string) string { return find(path+" v"+version, "cat", "go.mod") }
	return fmt.Sprintf("%d cores of %s (%s), Linux %s, %s.\nUCX %s, Open MPI %s, MPICH %s, gRPC-Go %s, drpc %s, NATS server %s.\n",
		runtime.NumCPU(), find(`model name\s*: (.*)`, "cat", "/proc/cpuinfo"), runtime.GOARCH, find(`(\d+\.\d+)`, "uname", "-r"), runtime.Version(),
		find(version, "ucx_info", "-v"), find(version, "mpirun.openmpi", "--version"), find(version, "mpiexec.mpich", "--version"),
		module("grpc"), module("drpc"), module("nats-server/v2"))
}
