package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// An edge holds the numbers of its two vertices.
type edge [2]uint64

// A format says how a file's lines are read. Its top lines settle that.
type format struct {
	Separator byte   // a space stands for any run of spaces and tabs
	Ends      [2]int // the columns of an edge's vertices
	Columns   int    // how many the header has, or 0 without one
	Margin    int    // how many stand empty before the first, in a file without a header
}

// errorCell matches what a spreadsheet writes for a formula that failed, such as #N/A or #REF!.
var errorCell = regexp.MustCompile(`^#(N/[ABD]|NV|[¡¿]?[\p{Lu}/0]+[!?])"?\s*([,;\t]|$)`)

// isBlank is true of comments, and of a spreadsheet's empty rows.
func isBlank(line string) bool {
	if line != "" && line[0] >= '0' && line[0] <= '9' {
		return false
	}
	line = strings.TrimLeftFunc(line, unicode.IsSpace)
	text := strings.TrimPrefix(line, `"`)
	return strings.HasPrefix(text, "#") && !errorCell.MatchString(text) ||
		strings.HasPrefix(text, "%") || strings.Trim(line, "\",; \t") == ""
}

// split appends a line's cells to room.
func (f *format) split(room []string, line string) ([]string, error) {
	switch {
	case f.Separator == ' ' || f.Separator == '\t' && !strings.Contains(line, "\t"):
		// A no-break space may group a number's thousands, so it parts no cells.
		for cell := range strings.FieldsFuncSeq(line, func(r rune) bool { return r == ' ' || r == '\t' }) {
			room = append(room, strings.Trim(cell, `"`))
		}
	case strings.Contains(line, `"`):
		cells, err := f.unquote(line, false)
		if errors.Is(err, csv.ErrBareQuote) { // as in 5" disk
			cells, err = f.unquote(line, true)
		}
		if err != nil {
			return nil, errors.New("its quotes do not pair up: a cell must be on one line")
		}
		room = append(room, cells...)
	default:
		for more := true; more; {
			var cell string
			cell, line, more = strings.Cut(line, string(f.Separator))
			room = append(room, cell)
		}
	}
	return room, nil
}

func (f *format) unquote(line string, lazy bool) ([]string, error) {
	r := csv.NewReader(strings.NewReader(strings.TrimRight(line, " ")))
	r.Comma, r.TrimLeadingSpace, r.LazyQuotes = rune(f.Separator), f.Separator != '\t', lazy
	return r.Read()
}

// cells returns a line's cells without the space around them, and those that are not empty.
func (f *format) cells(line string) (all, filled []string) {
	all, _ = f.split(nil, line) // parse gives the error
	for i := range all {
		if all[i] = strings.TrimSpace(all[i]); all[i] != "" {
			filled = append(filled, all[i])
		}
	}
	return all, filled
}

// read returns a line's edge, unless the line is blank.
func (f *format) read(line string) (e edge, found bool, err error) {
	if !isBlank(line) {
		e, err = f.parse(line)
		return e, err == nil, err
	}
	if min(f.Ends[0], f.Ends[1]) > 0 { // a label such as #12 may stand first
		if _, err := f.parse(line); err == nil {
			return e, false, errors.New("it may be a comment or an edge: delete the line, or the # or % at its start")
		}
	}
	return e, false, nil
}

// parse reads a line that is not blank.
func (f *format) parse(line string) (e edge, err error) {
	var room [8]string
	cells, err := f.split(room[:0], line)
	switch {
	case err != nil:
		return e, err
	case len(cells) <= max(f.Ends[0], f.Ends[1]):
		return e, fmt.Errorf("want two vertices with %q between them, not %.60q", f.Separator, line)
	case f.Columns > 0 && len(cells) > f.Columns && !isBlank(strings.Join(cells[f.Columns:], "")):
		return e, fmt.Errorf("it has %d cells and the header %d: name every column", len(cells), f.Columns)
	case f.Margin > 0 && strings.TrimSpace(strings.Join(cells[:f.Margin], "")) != "":
		return e, errors.New("it starts further left than the first row: fill that row's empty cells, or name the columns in a header")
	}
	if e[0], err = parseVertex(cells[f.Ends[0]]); err == nil {
		e[1], err = parseVertex(cells[f.Ends[1]])
	}
	return e, err
}

var (
	// Three zeros after a point may be thousands, so they are not among these.
	wholeNumber = regexp.MustCompile(`^\+?(\d+)(\.(0{0,2}|0{4,}))?$`)
	exponent    = regexp.MustCompile(`^[\d.,]+[eE][-+]?\d+$`)
	numeric     = regexp.MustCompile(`^[-+]?[\d.,]+([eE][-+]?\d+)?$`)
)

func parseVertex(cell string) (uint64, error) {
	cell = strings.TrimSpace(cell)
	id, err := strconv.ParseUint(cell, 10, 64)
	if err == nil {
		return id, nil
	}
	switch m := wholeNumber.FindStringSubmatch(cell); {
	case m != nil:
		if id, err = strconv.ParseUint(m[1], 10, 64); err != nil {
			return 0, fmt.Errorf("vertex %.40s is too large: the limit is 2^64 - 1", cell)
		}
		return id, nil
	case cell == "":
		return 0, errors.New("a vertex's cell is empty")
	case exponent.MatchString(cell):
		return 0, fmt.Errorf("vertex %.40s has an exponent, and may have lost digits: save the column as whole numbers or text", cell)
	}
	return 0, fmt.Errorf("%.40q is not a vertex: want a whole number from 0, in digits alone", cell)
}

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
