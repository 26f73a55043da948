package status

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Printable escapes what a terminal would act on or hide, line ends included.
func Printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Span writes a duration to the precision that people read.
func Span(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// Count writes a number in a few characters: 950, 1.2k, 34M.
func Count(n float64) string { return scaled(n, 1000, []string{"", "k", "M", "G", "T"}) }

// Bytes writes a size: 512 B, 1.5 MiB.
func Bytes(n float64) string { return scaled(n, 1024, []string{" B", " KiB", " MiB", " GiB", " TiB"}) }

func scaled(n, step float64, units []string) string {
	for n >= step && len(units) > 1 {
		n, units = n/step, units[1:]
	}
	if n >= 10 {
		return fmt.Sprintf("%.0f%s", n, units[0])
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", n), ".0") + units[0]
}
