package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

const blue, orange, grey, black = "#0072b2", "#d55e00", "#777777", "#000000"

// A panel plots curves over sizes, on logarithmic axes.
type panel struct {
	title  string
	curves []curve
}

type curve struct {
	name, colour string
	probes       []probe // one for each size
}

const (
	panelWidth, panelHeight = 460, 300
	plotLeft, plotRight     = 60, 430
	plotTop, plotBottom     = 40, 265
)

// drawChart returns an SVG image of the panels, two abreast.
func drawChart(panels []panel, res results) string {
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">`+"\n",
		2*panelWidth, (len(panels)+1)/2*panelHeight)
	b.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	for i, p := range panels {
		fmt.Fprintf(&b, `<g transform="translate(%d %d)">`+"\n", i%2*panelWidth, i/2*panelHeight)
		p.draw(&b, res)
		b.WriteString("</g>\n")
	}
	return b.String() + "</svg>\n"
}

// sizeX puts 0 bytes where 1 would be.
func sizeX(size int) float64 {
	return plotLeft + (plotRight-plotLeft)*math.Log2(float64(max(size, 1)))/math.Log2(float64(sizes[len(sizes)-1]))
}

// decades returns the powers of ten between which the curves lie.
func (p panel) decades(res results) (low, high float64) {
	low, high = math.Inf(1), math.Inf(-1)
	for _, c := range p.curves {
		for _, probe := range c.probes {
			if v := res.median(probe); v > 0 {
				low, high = min(low, math.Floor(math.Log10(v))), max(high, math.Floor(math.Log10(v))+1)
			}
		}
	}
	return low, high
}

func (p panel) draw(b *strings.Builder, res results) {
	text := func(x, y float64, attributes, s string) {
		fmt.Fprintf(b, `<text x="%.0f" y="%.0f" %s>%s</text>`+"\n", x, y, attributes, s)
	}
	grid := func(x1, y1, x2, y2 float64) {
		fmt.Fprintf(b, `<path d="M%.0f %.0fL%.0f %.0f" stroke="#e0e0e0"/>`+"\n", x1, y1, x2, y2)
	}
	low, high := p.decades(res)
	y := func(exponent float64) float64 { return plotBottom - (plotBottom-plotTop)*(exponent-low)/(high-low) }

	text(plotLeft, plotTop-14, `font-weight="bold"`, p.title)
	for e := low; e <= high; e++ {
		grid(plotLeft, y(e), plotRight, y(e))
		text(plotLeft-6, y(e)+4, `text-anchor="end"`, strconv.FormatFloat(math.Pow10(int(e)), 'f', -1, 64))
	}
	for _, size := range []int{0, 64, 4 * kib, 64 * kib, mib, 64 * mib} {
		grid(sizeX(size), plotTop, sizeX(size), plotBottom)
		text(sizeX(size), plotBottom+18, `text-anchor="middle"`, bytesText(size))
	}
	for i, c := range p.curves {
		var points []string
		for j, probe := range c.probes {
			if v := res.median(probe); v > 0 {
				points = append(points, fmt.Sprintf("%.1f,%.1f", sizeX(sizes[j]), y(math.Log10(v))))
			}
		}
		fmt.Fprintf(b, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`+"\n", strings.Join(points, " "), c.colour)
		text(plotLeft+8, float64(plotTop+16+15*i), `fill="`+c.colour+`"`, c.name)
	}
}
