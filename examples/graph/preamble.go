package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	quoted       = regexp.MustCompile(`"[^"]*"`)
	matrixBanner = regexp.MustCompile(`(?i)^\s*%+\s*MatrixMarket\W+matrix\W+(\w+)`)
	otherName    = regexp.MustCompile(`(?i)^(id|index|row|no\.?|edge([ _.-]?id)?|weight)$`)
	endNames     = [2]*regexp.Regexp{
		regexp.MustCompile(`(?i)^(source|src|from)([ _.-]?(node|vertex))?([ _.-]?id)?$|^(node|vertex|id)[ _.-]?1$|^u$`),
		regexp.MustCompile(`(?i)^(target|dst|dest|destination|to)([ _.-]?(node|vertex))?([ _.-]?id)?$|^(node|vertex|id)[ _.-]?2$|^v$`),
	}
)

// separatorOf prefers one that gives the line an edge, since a label may hold any other,
// and then those that cannot be part of a number.
func separatorOf(line string) byte {
	for _, separator := range []byte(";\t, ") {
		f := format{Separator: separator}
		if _, filled := f.cells(line); startsWithEdge(filled) && strings.IndexByte(line, separator) >= 0 {
			return separator
		}
	}
	line = quoted.ReplaceAllString(line, "")
	for _, separator := range []byte(";\t,") {
		if strings.IndexByte(line, separator) >= 0 {
			return separator
		}
	}
	return ' '
}

func startsWithEdge(cells []string) bool {
	return len(cells) > 1 && numeric.MatchString(cells[0]) && numeric.MatchString(cells[1])
}

// namedEnds finds a source and a target among the names of columns.
func namedEnds(names []string) (ends [2]int, found bool) {
	ends = [2]int{slices.IndexFunc(names, endNames[0].MatchString), slices.IndexFunc(names, endNames[1].MatchString)}
	return ends, min(ends[0], ends[1]) >= 0
}

// A preamble takes a file's lines until it meets the first edge.
type preamble struct {
	format
	done    bool
	matrix  bool   // the file is in the Matrix Market format
	entries int    // as its size line says, or -1
	named   bool   // the header names a source and a target
	comment string // the last one
	// stray is an error unless such a header follows, and shows the lines above it to be titles.
	stray *fault
}

// take reads one line. If that sets done, the line is the first edge, and is still to be parsed.
func (p *preamble) take(line string, at position) *fault {
	if strings.Contains(line, "\x00") {
		return &fault{position{File: at.File}, errors.New("it is not text in UTF-8: unpack an archive, or save a sheet as CSV in UTF-8")}
	}
	if m := matrixBanner.FindStringSubmatch(line); m != nil {
		if p.matrix = true; !strings.EqualFold(m[1], "coordinate") {
			return &fault{at, fmt.Errorf("a matrix in %s format is no edge list: save it in coordinate format", m[1])}
		}
	}
	if len(line) == len("sep=;") && strings.HasPrefix(line, "sep=") {
		return nil
	}
	if isBlank(line) {
		if _, _, err := p.read(line); err != nil {
			return &fault{at, err}
		}
		if strings.Contains(line, "#") {
			p.comment = line
		}
		return nil
	}
	f := format{Separator: separatorOf(line), Ends: [2]int{0, 1}}
	cells, filled := f.cells(line)
	ends, named := namedEnds(cells)
	switch {
	case p.matrix && p.entries < 0:
		return p.takeSize(filled, at)
	case p.named || p.matrix || startsWithEdge(filled):
		if p.done = true; p.Columns == 0 {
			p.format = p.withoutHeader(f, cells)
		}
		return p.stray
	case named:
		p.format, p.named, p.stray = format{Separator: f.Separator, Ends: ends, Columns: len(cells)}, true, nil
	case p.Columns == 0 && p.stray == nil && len(filled) > 1 && !slices.ContainsFunc(filled, startsWithDigit):
		first := slices.Index(cells, filled[0]) // an index column has no name
		p.format = format{Separator: f.Separator, Ends: [2]int{first, first + 1}, Columns: len(cells)}
		if i := slices.IndexFunc(filled[:2], otherName.MatchString); i >= 0 && len(filled) > 2 {
			p.stray = &fault{at, fmt.Errorf("column %q may not hold vertices: name those that do source and target", filled[i])}
		}
	case p.stray == nil && p.Columns > 0 && len(filled) > 1 && !slices.ContainsFunc(filled, startsWithDigit):
		_, err := f.parse(line)
		p.stray = &fault{at, fmt.Errorf("%w; if the line is the header, start the titles above it with #", err)}
	case p.stray == nil:
		_, err := f.parse(line)
		p.stray = &fault{at, fmt.Errorf("%w; if the line is a title, start it with #", err)}
	}
	return nil
}

// withoutHeader completes the format of a file that starts with an edge, given its cells.
// The comment above may be a header, as "# id,source,target" and "#,a,b" are.
func (p *preamble) withoutHeader(f format, cells []string) format {
	names, filled := f.cells(p.comment)
	if f.Separator != ' ' && strings.IndexByte(p.comment, f.Separator) >= 0 && len(names) == len(cells) {
		names[0] = strings.TrimLeft(names[0], "# ")
		if ends, named := namedEnds(names); named {
			return format{Separator: f.Separator, Ends: ends}
		}
		if names[0] == "" && len(filled) > 2 {
			return format{Separator: f.Separator, Ends: [2]int{1, 2}}
		}
	}
	f.Margin = max(0, slices.IndexFunc(cells, func(cell string) bool { return cell != "" }))
	f.Ends = [2]int{f.Margin, f.Margin + 1}
	return f
}

func startsWithDigit(cell string) bool {
	return strings.IndexAny(strings.TrimLeft(cell, "+-"), "0123456789") == 0
}

func (p *preamble) takeSize(cells []string, at position) *fault {
	if len(cells) == 3 {
		if entries, err := strconv.ParseUint(cells[2], 10, 63); err == nil {
			p.entries = int(entries)
			return nil
		}
	}
	return &fault{at, errors.New("want the matrix's numbers of rows, columns and entries")}
}
