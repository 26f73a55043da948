package page

import (
	"fmt"
	"math"

	"github.com/activemsg/activemsg/gex"
)

const (
	// maxSide is the most cells across a map; beyond it a cell is a block of ranks.
	maxSide = 64
	// maxWritten is the most at which cells have room for their numbers.
	maxWritten = 8
	shades     = 8
)

type heatMap struct {
	Title, Note string
	Labels      []string // of rows and columns alike; some are empty
	Cells       [][]cell
	Written     bool
	Least, Most string
}

type cell struct {
	Shade     int // 0 for no traffic
	Text, Tip string
}

func heatMaps(ranks []Rank) []heatMap {
	// Either end knows a pair's traffic, and the one that was heard last knows more.
	between := func(sent, received func(gex.PeerStats) uint64) func(from, to int) uint64 {
		return func(from, to int) (n uint64) {
			if s := ranks[from].Stats; s != nil {
				n = sent(s.Peers[to])
			}
			if s := ranks[to].Stats; s != nil {
				n = max(n, received(s.Peers[from]))
			}
			return n
		}
	}
	messages := between(func(p gex.PeerStats) uint64 { return p.Sent.Messages }, func(p gex.PeerStats) uint64 { return p.Received.Messages })
	bytes := between(func(p gex.PeerStats) uint64 { return p.Sent.Bytes }, func(p gex.PeerStats) uint64 { return p.LinkBytes })
	return []heatMap{
		newHeatMap("Messages", "Calls count; their replies do not.", len(ranks), messages, count),
		newHeatMap("Bytes", "All on the links; not copies in mapped memory.", len(ranks), bytes, size),
	}
}

func newHeatMap(title, note string, ranks int, between func(from, to int) uint64, format func(uint64) string) heatMap {
	block := max(1, (ranks+maxSide-1)/maxSide)
	side := (ranks + block - 1) / block
	sums := make([]uint64, side*side)
	for from := range ranks {
		for to := range ranks {
			sums[from/block*side+to/block] += between(from, to)
		}
	}
	var least, most uint64
	for _, n := range sums {
		most = max(most, n)
		if n > 0 && (least == 0 || n < least) {
			least = n
		}
	}
	least = min(least, max(most/4, 1), most) // so that even traffic looks even
	name := func(i int) string {
		if block == 1 {
			return fmt.Sprint(i)
		}
		return fmt.Sprintf("%d-%d", i*block, min(ranks, (i+1)*block)-1)
	}
	m := heatMap{Title: title, Note: note, Written: side <= maxWritten, Least: format(least), Most: format(most), Labels: make([]string, side)}
	for i := range side {
		if side <= 16 || i%8 == 0 {
			m.Labels[i] = fmt.Sprint(i * block)
		}
		cells := make([]cell, side)
		for j, n := range sums[i*side:][:side] {
			if n > 0 {
				cells[j] = cell{shade(n, least, most), format(n), fmt.Sprintf("%s → %s: %s", name(i), name(j), format(n))}
			}
		}
		m.Cells = append(m.Cells, cells)
	}
	return m
}

// shade places n on a logarithmic scale.
func shade(n, least, most uint64) int {
	if least == most {
		return shades
	}
	return 1 + int(math.Round((shades-1)*math.Log(float64(n)/float64(least))/math.Log(float64(most)/float64(least))))
}
