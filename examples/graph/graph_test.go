package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

// analyseFiles returns what a job prints for files named 0, 1 and so on.
func analyseFiles(t *testing.T, ranks int, root *uint64, texts ...string) string {
	dir := t.TempDir()
	var paths []string
	for i, text := range texts {
		paths = append(paths, filepath.Join(dir, fmt.Sprint(i)))
		require.NoError(t, os.WriteFile(paths[i], []byte(text), 0o600))
	}
	printed, all := make([]string, ranks), make([]int, ranks)
	for i := range all {
		all[i] = i
	}
	gextest.Run(t, ranks, func(ctx context.Context, rt *gex.Runtime) error {
		result, err := analyse(ctx, rt, paths, root)
		if err == nil && rt.Rank() == 0 {
			printed[0] = result.String()
		} else if err != nil && !errors.Is(err, gex.ErrAborted) {
			printed[rt.Rank()] = strings.TrimPrefix(err.Error(), dir+"/")
		}
		return err
	}, gextest.MayFail(all...))
	return strings.Join(printed, "")
}

// serial is the plain way to the same summary.
func serial(edges []edge, root uint64) (s summary) {
	neighbours, depths := map[uint64][]uint64{}, map[uint64]int{}
	for _, e := range edges {
		neighbours[e[0]] = append(neighbours[e[0]], e[1])
		neighbours[e[1]] = append(neighbours[e[1]], e[0])
	}
	s.Vertices, s.Edges = len(neighbours), len(edges)
	for _, start := range slices.AppendSeq([]uint64{root}, maps.Keys(neighbours)) {
		if _, seen := depths[start]; seen {
			continue
		}
		depths[start] = 0
		queue := []uint64{start}
		for i := 0; i < len(queue); i++ {
			for _, v := range neighbours[queue[i]] {
				if _, seen := depths[v]; !seen {
					depths[v], queue = depths[queue[i]]+1, append(queue, v)
				}
			}
		}
		s.Components, s.Largest = s.Components+1, max(s.Largest, len(queue))
		if start == root {
			s.Reached, s.Depth = len(queue), depths[queue[len(queue)-1]]
		}
	}
	return s
}

func TestRandomGraphsAgreeWithASerialSearch(t *testing.T) {
	for seed, ranks := range []int{1, 2, 3, 5} {
		rng := rand.New(rand.NewPCG(uint64(seed), 0))
		var edges []edge
		var files [2]strings.Builder
		for i := range 6000 {
			e := edge{scramble(1+rng.Uint64N(8000)) >> 1, scramble(1+rng.Uint64N(8000)) >> 1}
			edges = append(edges, e)
			fmt.Fprintf(&files[min(i%8, 1)], "%d\t%d\r\n", e[0], e[1])
		}
		root := edges[seed][0]
		assert.Equal(t, serial(edges, root).String(), analyseFiles(t, ranks, &root, files[0].String(), files[1].String()), "seed %d", seed)
	}
}

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.String()
}

func inUTF16(text string) string {
	b, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
	return string(b)
}

func TestFormatsGiveTheSameGraph(t *testing.T) {
	for name, text := range map[string]string{
		"SNAP":                  "# Nodes: 5 Edges: 4\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n7\t9223372036854775808\n7\t7\n",
		"KONECT":                "% sym positive\n% 4 5 5\n1 2\t0.5 17\n2 3 1\n 7  9223372036854775808 \n\n7 7",
		"Matrix Market":         "%%MatrixMarket matrix coordinate real general\n%\n9 9 4\n1 2 1e-3\n2 3 1\n7 9223372036854775808 2\n7 7 1\n",
		"gzip":                  gzipped("1 2\n2 3\n") + gzipped("7 9223372036854775808\n7 7\n"),
		"CSV":                   "\ufeffFirst one,Other\r\n1,2\r\n2, 3\r\n,\r\n7,9223372036854775808\r\n7,7\r\n",
		"semicolons":            "sep=;\n1;2;0,5\n2;3;1\n7;9223372036854775808;\n7;7;1\n",
		"quotes":                "\"# a, b\",\n\"1\",\"2\",\"x;y\"\n\"2\",\"3\"\n7,9223372036854775808\n7,7\n",
		"an index column":       ",a,b\n0,1.0,2.0\n1,2.0,3.0\n2,7,9223372036854775808\n3,7,7\n",
		"titles":                "Roads in 2024,,\nMade by,me\n\nWeight,Target,Source\n5,1,2\n5,2,3\n5,7,9223372036854775808\n5,7,7\n",
		"a Mac's line ends":     "1,2\r2,3\r7,9223372036854775808\r7,7\r",
		"TSV":                   "From node\tTo node\r\n1\t2\r\n2\t3\r\n7\t9223372036854775808\r\n7\t7\r\n",
		"tabs, then spaces":     "1\t2\n2 3\n7\t9223372036854775808\n7  7\n",
		"a margin":              "\t1\t2\n\t2\t3\n\t7\t9223372036854775808\n\t7\t7\n",
		"NetworkX":              "1 2 {'a': 1, 'b': 2}\n2 3 {}\n7 9223372036854775808 {}\n7 7 {}\n",
		"labels":                "1,2,a;b\n2,3,5\" disk\n7,9223372036854775808,#N/A\n7,7,\n",
		"a column named #":      "#,a,b\n1,1,2\n2,2,3\n3,7,9223372036854775808\n4,7,7\n",
		"a commented header":    "# id\tsource\ttarget\n1\t1\t2\n2\t2\t3\n3\t7\t9223372036854775808\n4\t7\t7\n",
		"a comment after a tab": "#\tfrom\tto\n1\t2\n2\t3\n7\t9223372036854775808\n7\t7\n",
		"three words above":     "# Source: us\n1\t2\t5\n2\t3\t5\n7\t9223372036854775808\t5\n7\t7\t5\n",
		"a failed label":        "Name,From,To\n#REF!,1,2\n# a note\nb,2,3\n#N/A,7,9223372036854775808\nd,7,7\n",
		"a matrix from a sheet": "%%MatrixMarket,matrix,coordinate\n9,9,4\n1,2,\n2,3,\n7,9223372036854775808,\n7,7,\n",
		"the longest line":      "1 2\n#" + strings.Repeat("x", maxLine-1) + "\r\n2 3\n7 9223372036854775808\n7 7\n",
	} {
		assert.Equal(t, "vertices=5 edges=4 components=2 largest=3 reached=3 depth=2", analyseFiles(t, 2, nil, text), name)
	}
	assert.Equal(t, summary{}.String(), analyseFiles(t, 2, nil, "", "# nothing\n"))
}

func TestTheFirstBadLineIsNamed(t *testing.T) {
	many := strings.Repeat("1 2\r\n", 30_000)
	for text, want := range map[string]string{
		"1 2\n3\n":                        "1:2: want two vertices",
		"1 x\n1 2\n":                      `1:1: "x" is not a vertex`,
		"1 2\n-3 4\n":                     `1:2: "-3" is not a vertex`,
		"1;2\n1.000;4\n":                  `1:2: "1.000" is not a vertex`,
		"1,234\t5\n":                      `1:1: "1,234" is not a vertex`,
		"1,2\n1.2E+18,4\n":                "1:2: vertex 1.2E+18 has an exponent",
		"1 18446744073709551616\n":        "1:1: vertex 18446744073709551616 is too large",
		"ann,bob\nbob,cy\n":               `1:2: "bob" is not a vertex`,
		"weight,a,b\n10,1,2\n":            `1:1: column "weight" may not hold vertices`,
		"from to\n1 5 6\n":                "1:2: it has 3 cells and the header 2",
		"1,2,\"a\n3,4,b\"\n":              "1:1: ",
		"1,2\n#N/A,3\n":                   `1:2: "#N/A" is not a vertex`,
		"#DIV/0!;3\n1;2\n":                `1:1: "#DIV/0!" is not a vertex`,
		"1\t2\t5\n3\t\t5\n":               "1:2: a vertex's cell is empty",
		"1\t2\t5\n\t3\t5\n":               "1:2: a vertex's cell is empty",
		"Our roads\t\t\n1\t2\t5\n":        `1:1: "Our roads" is not a vertex`,
		"1\t\t5\n1\t2\t5\n":               "1:1: a vertex's cell is empty",
		"\t3\t5\n1\t2\t5\n":               "1:2: it starts further left",
		"1\t2\n1 500\t2\n":                `1:2: "1 500" is not a vertex`,
		"1\u00a0500\t2\n":                 `1:1: "1\u00a0500" is not a vertex`,
		"ticket,u,v\n#7,1,2\n":            "1:2: it may be a comment or an edge",
		"ticket,u,v\n6,1,2\n#7,1,2\n":     "1:3: it may be a comment or an edge",
		"Our roads\na,b\n1,2\n":           `1:2: "a" is not a vertex: want a whole number from 0, in digits alone; if the line is the header`,
		inUTF16("# a\r\n1\t2\r\n"):        "1: it is not text in UTF-8",
		"PK\x03\x04\x14\x00":              "1: it is not text in UTF-8",
		gzipped("g.mtx\x00\x00%\n1 2\n"):  "1: it is not text in UTF-8",
		many + "x y\n" + many + "z\n":     `1:30001: "x" is not a vertex`,
		gzipped(many)[:100]:               "1: the compressed data ends early",
		strings.Repeat("1", maxLine+1000): "1:1: the line is longer",

		"%%MatrixMarket matrix coordinate real general\n":              "1: it ends before its size line",
		"%%MatrixMarket matrix array real general\n2 2\n":              "1:1: a matrix in array format",
		"%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2": "1: its size line says 2 entries, but it has 1",
	} {
		got := analyseFiles(t, 3, nil, "1 2\n", text, "a later fault\nthan that\n")
		assert.True(t, strings.HasPrefix(got, want), "got %q, want %q", got, want)
		assert.NotContains(t, got, "later")
	}
	assert.Equal(t, "no edge has the vertex 3: give -root one that is in the graph", analyseFiles(t, 3, new(uint64(3)), "1 2\n"))
}

// Whatever stands above it, an edge that was read must be what its line says.
func FuzzLines(f *testing.F) {
	f.Add("source,target\n1,2")
	f.Add("%%MatrixMarket matrix coordinate\n1 1 1\n1 1")
	f.Add("Title\n\"u\";\"v\"\n\"01\";+2.0")
	f.Add("#,a,b\n\t1,2,3\n#N/A,5\" x,6")
	f.Fuzz(func(t *testing.T, text string) {
		top := preamble{entries: -1}
		for line := range strings.SplitSeq(text, "\n") {
			if !top.done {
				if failed := top.take(line, position{}); failed != nil {
					require.NotContains(t, failed.err.Error(), "%!w(<nil>)")
					return
				}
			}
			if !top.done {
				continue
			}
			if e, found, _ := top.read(line); found {
				require.Contains(t, line, fmt.Sprint(e[0]))
				require.Contains(t, line, fmt.Sprint(e[1]))
			}
		}
	})
}
