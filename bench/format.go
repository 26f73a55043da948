package main

import (
	"fmt"
	"math"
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
