package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"regexp"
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
