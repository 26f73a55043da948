package schedule

import (
	"fmt"
	"math/bits"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/activemsg/activemsg/internal/race"
)

// A call is a collective with its serial definition.
type call struct {
	run      func(*Plan)
	src, dst func(rank int) int // lengths
	want     func(rank, i int) value
	// within, if set, places the shorter buffer inside the longer for a call in place.
	within func(rank int) int
	// seeded says that Dst starts as the rank's input.
	seeded bool
}

var operations = []string{
	"Broadcast", "Gather", "Scatter", "AllGather", "AllToAll", "GatherVarying", "ScatterVarying", "AllGatherVarying", "AllToAllVarying",
	"Reduce", "AllReduce", "ReduceScatter", "Scan",
}

func define(operation string, size, n, root int) call {
	all := func(n int) func(int) int { return func(int) int { return n } }
	atRoot := func(n int) func(int) int {
		return func(r int) int {
			if r == root {
				return n
			}
			return 0
		}
	}
	varying := func(length func(r int) int) Blocks {
		lengths := make([]int, size)
		for r := range lengths {
			lengths[r] = length(r)
		}
		return Varying(lengths)
	}
	length := func(from, to int) int { return int(input(from, to)) % (2*n + 1) }
	owner := func(b Blocks, i int) int {
		lo, hi := 0, size
		for hi-lo > 1 {
			if mid := (lo + hi) / 2; b.Start(mid) <= i {
				lo = mid
			} else {
				hi = mid
			}
		}
		return lo
	}
	b := Equal(n)
	if strings.HasSuffix(operation, "Varying") {
		b = varying(func(r int) int { return length(r, root) })
	}
	gathered := func(_, i int) value { r := owner(b, i); return input(r, i-b.Start(r)) }
	known := map[int]value{}
	total := func(_, i int) value {
		if _, ok := known[i]; !ok {
			known[i] = reduced(size, size-1, i)
		}
		return known[i]
	}
	switch operation {
	case "Broadcast":
		return call{func(p *Plan) { p.Broadcast(n, root) }, all(0), all(n), func(_, i int) value { return input(root, i) }, nil, true}
	case "Gather", "GatherVarying":
		return call{func(p *Plan) { p.Gather(b, root) }, b.Len, atRoot(b.Start(size)), gathered, b.Start, false}
	case "AllGather", "AllGatherVarying":
		return call{func(p *Plan) { p.AllGather(b) }, b.Len, all(b.Start(size)), gathered, b.Start, false}
	case "Scatter", "ScatterVarying":
		want := func(r, i int) value { return input(root, b.Start(r)+i) }
		return call{func(p *Plan) { p.Scatter(b, root) }, atRoot(b.Start(size)), b.Len, want, b.Start, false}
	case "AllToAll":
		want := func(r, i int) value { return input(i/n, r*n+i%n) }
		return call{func(p *Plan) { p.AllToAll(n) }, all(n * size), all(n * size), want, nil, false}
	case "AllToAllVarying":
		var out, in []Blocks
		for r := range size {
			out = append(out, varying(func(to int) int { return length(r, to) }))
			in = append(in, varying(func(from int) int { return length(from, r) }))
		}
		return call{
			run: func(p *Plan) { p.AllToAllVarying(out[p.Rank], in[p.Rank]) },
			src: func(r int) int { return out[r].Start(size) },
			dst: func(r int) int { return in[r].Start(size) },
			want: func(r, i int) value {
				from := owner(in[r], i)
				return input(from, out[from].Start(r)+i-in[r].Start(from))
			},
		}
	case "Reduce":
		return call{func(p *Plan) { p.Reduce(n, root) }, all(n), atRoot(n), total, all(0), false}
	case "AllReduce":
		return call{func(p *Plan) { p.AllReduce(n) }, all(n), all(n), total, all(0), false}
	case "ReduceScatter":
		want := func(r, i int) value { return total(r, r*n+i) }
		return call{func(p *Plan) { p.ReduceScatter(n) }, all(n * size), all(n), want, b.Start, false}
	default:
		want := func(r, i int) value { return reduced(size, r, i) }
		return call{func(p *Plan) { p.Scan(n) }, all(n), all(n), want, all(0), false}
	}
}

func (c call) check(t require.TestingT, size int, tuning Tuning, inPlace bool) {
	results := simulate(size, tuning, func(r int) (src, dst []value) {
		src, dst = make([]value, c.src(r)), make([]value, c.dst(r))
		if inPlace && c.within != nil && len(src) > 0 && len(dst) > 0 {
			if len(src) < len(dst) {
				src = dst[c.within(r):][:len(src)]
			} else {
				dst = src[c.within(r):][:len(dst)]
			}
		}
		filled := src
		if c.seeded {
			filled = dst
		}
		for i := range filled {
			filled[i] = input(r, i)
		}
		return src, dst
	}, c.run)
	for r, got := range results {
		for i := range got {
			if got[i] != c.want(r, i) {
				require.Failf(t, "wrong result", "rank %d of %d, element %d", r, size, i)
			}
		}
	}
}

// The tunings that force each family of algorithms on small vectors.
var (
	logarithmic = Tuning{Block: 1 << 30, Swap: 1 << 30, Segment: 1 << 30}
	direct      = Tuning{Block: 0, Swap: 0, Segment: 1}
)

func TestSchedulesMatchTheSerialModel(t *testing.T) {
	for _, operation := range operations {
		t.Run(operation, rapid.MakeCheck(func(t *rapid.T) {
			size := rapid.IntRange(1, 20).Draw(t, "size")
			c := define(operation, size, rapid.IntRange(0, 40).Draw(t, "n"), rapid.IntRange(0, size-1).Draw(t, "root"))
			tuning := Tuning{
				Block:   rapid.SampledFrom([]int{0, 1, 2, 100}).Draw(t, "block"),
				Swap:    rapid.SampledFrom([]int{0, 100}).Draw(t, "swap"),
				Segment: rapid.IntRange(1, 60).Draw(t, "segment"),
			}
			c.check(t, size, tuning, rapid.Bool().Draw(t, "in place"))
		}))
	}
}

// An all-to-all, and any direct algorithm, takes steps in proportion to the square
// of the team, so TestCosts alone takes those to 4,096 ranks.
func TestLargeTeams(t *testing.T) {
	middling, largest := 37, 4096
	cheap := []string{"Broadcast", "GatherVarying", "ScatterVarying", "Reduce", "AllReduce"}
	if os.Getenv("GEX_TEST_FULL") == "1" {
		middling, cheap = 300, append(cheap, "Gather", "Scatter", "AllGather", "ReduceScatter", "Scan")
	}
	if race.Enabled { // under which each rank's coroutine is costly
		largest = 300
	}
	for _, operation := range operations {
		t.Run(operation, func(t *testing.T) {
			c := define(operation, middling, 1, middling/3)
			c.check(t, middling, logarithmic, false)
			c.check(t, middling, direct, false)
			if slices.Contains(cheap, operation) {
				define(operation, largest, 1, largest/3).check(t, largest, Default(), false)
			}
		})
	}
}

func TestOpeningFollowsTheTree(t *testing.T) {
	for _, size := range []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 100, 2049, 4095, 4096} {
		tree := NewTree(size)
		steps, summary := make([][]Step, size), make([]value, size)
		for r := range size {
			steps[r], summary[r] = tree.Opening(r), input(r, 0)
			require.LessOrEqual(t, len(steps[r]), bits.Len(uint(size))+1)
		}
		for round := range MaxRounds {
			sent := map[[2]int]value{}
			for r, s := range steps {
				if len(s) > 0 && s[0].Round == round && s[0].Send {
					sent[[2]int{r, s[0].Peer}] = summary[r]
				}
			}
			for r, s := range steps {
				if len(s) == 0 || s[0].Round != round {
					continue
				}
				theirs := sent[[2]int{s[0].Peer, r}]
				switch s[0].Merge {
				case Before:
					summary[r] = join(theirs, summary[r])
				case After:
					summary[r] = join(summary[r], theirs)
				case Replace:
					summary[r] = theirs
				}
				if steps[r] = s[1:]; s[0].Merge != None {
					delete(sent, [2]int{s[0].Peer, r})
				}
			}
			require.Empty(t, sent, "nobody expects these")
		}
		require.Equal(t, slices.Repeat([]value{reduced(size, size-1, 0)}, size), summary, "size %d", size)
	}
}

// TestCosts bounds what a rank does under the default tuning, in bytes.
func TestCosts(t *testing.T) {
	for _, size := range []int{2, 3, 4, 7, 8, 9, 100, 1000, 2049, 4095, 4096} {
		if race.Enabled && size > 100 && size < 4096 {
			continue
		}
		log := bits.Len(uint(size - 1))
		sweep := (size + window - 2) / window // the rounds it takes to meet every peer
		const block, segment = 64 << 10, 1 << 20
		small, large, others := 64*size, block*size, block*(size-1)
		chunks := block/min(block, max(8<<10, segment/size)) + 2
		root := size / 3
		folded := 3*small + 2*size // a pair's first rank, whose pieces may be an element longer than others
		for name, c := range map[string]struct {
			run                 func(*Plan)
			rounds, bytes, temp int
		}{
			"small broadcast":      {func(p *Plan) { p.Broadcast(small, root) }, 2, log * small, 0},
			"small gather":         {func(p *Plan) { p.Gather(Equal(64), root) }, 2, small, small},
			"small scatter":        {func(p *Plan) { p.Scatter(Equal(64), root) }, 2, small, small},
			"small allgather":      {func(p *Plan) { p.AllGather(Equal(64)) }, log, small - 64, 0},
			"small all-to-all":     {func(p *Plan) { p.AllToAll(64) }, log, max(small, log*small/2), small},
			"small reduce":         {func(p *Plan) { p.Reduce(small, root) }, 2 * (log + 1), folded, 2 * small},
			"small all-reduce":     {func(p *Plan) { p.AllReduce(small) }, 2 * (log + 1), folded, small},
			"small reduce-scatter": {func(p *Plan) { p.ReduceScatter(64) }, log + 2, 3 * small, 2 * small},
			"small scan":           {func(p *Plan) { p.Scan(small) }, log + 2, (log + 1) * small, 3 * small},
			"large broadcast":      {func(p *Plan) { p.Broadcast(large, root) }, log + 2, 2 * large, 0},
			"huge broadcast":       {func(p *Plan) { p.Broadcast(segment/4*size, root) }, size + 1, segment / 4 * max(size, 6), 0},
			"large gather":         {func(p *Plan) { p.Gather(Equal(block), root) }, sweep, others, 0},
			"large scatter":        {func(p *Plan) { p.Scatter(Equal(block), root) }, sweep, others, 0},
			"large allgather":      {func(p *Plan) { p.AllGather(Equal(block)) }, log, others, 0},
			"large all-to-all":     {func(p *Plan) { p.AllToAll(block) }, sweep, others, 0},
			"large reduce":         {func(p *Plan) { p.Reduce(large, root) }, chunks * sweep, 2 * others, max(segment, size<<13)},
			"large all-reduce":     {func(p *Plan) { p.AllReduce(large) }, chunks * sweep, 2 * others, max(segment, size<<13)},
			"large reduce-scatter": {func(p *Plan) { p.ReduceScatter(block) }, chunks * sweep, others, max(segment, size<<13)},
			"large scan":           {func(p *Plan) { p.Scan(large) }, 2 * chunks * sweep, 2 * others, max(segment, size<<13)},
		} {
			for _, r := range []int{root, 0, 1, size - 1} {
				if race.Enabled && size == 4096 && r != root {
					continue
				}
				var got cost
				c.run(&Plan{Machine: &got, Tuning: Default(), Rank: r, Size: size, Width: 1})
				where := fmt.Sprintf("%s, rank %d of %d", name, r, size)
				require.LessOrEqual(t, got.rounds, c.rounds, "rounds: "+where)
				require.LessOrEqual(t, max(got.sent, got.received), c.bytes, "bytes: "+where)
				require.LessOrEqual(t, got.tmp, c.temp, "scratch: "+where)
			}
		}
	}
}
