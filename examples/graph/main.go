// Command graph finds the components of an undirected graph, and searches it breadth first.
//
//	gexrun -n 4 graph [-root V] FILE...
//
// Each file is read by one rank, which deals out blocks of its lines for all ranks to
// parse. A query gives each vertex a place on the rank that owns it, a batch handler takes
// each edge to both of its ends, and a dist.Worklist carries the searches.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/activemsg/activemsg/gex"
)

const usage = `Usage: graph [-root V] FILE...

Reads the files as one undirected graph, and prints
  vertices=N edges=M components=C largest=L reached=R depth=D
for a search from V. Repeated edges and loops count in M.

  -root V  the vertex to search from (default: the least)

A file is an edge list as SNAP, KONECT, Matrix Market or a spreadsheet writes it,
in UTF-8, gzipped or not. An edge is a line that starts with two whole numbers
below 2^64, between spaces, tabs, commas or semicolons; further columns are
ignored. Lines that start with # or % are comments, but #N/A and the like are not.
A first row may name the columns. If it names a source and a target (or from and to,
src and dst, u and v, node1 and node2), those are read, and titles may stand above it.
Any other line is an error, as is one of more than 1 MiB.

The vertices are the distinct numbers in the edges. So a matrix's empty rows are not
counted, and the two sides of a bipartite graph share the numbers that both use.
`

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	rt, err := gex.New(gex.Config{})
	if err != nil {
		fmt.Fprintln(os.Stderr, "graph:", err)
		return 1
	}
	root, paths, err := parseFlags(args)
	switch {
	case err != nil && rt.Rank() != 0: // rank 0 speaks for all
		return 0
	case errors.Is(err, flag.ErrHelp):
		_, _ = io.WriteString(os.Stdout, usage)
		return 0
	case err != nil:
		fmt.Fprintf(os.Stderr, "%s\ngraph: %v\n", usage, err)
		return 2
	}
	ctx := context.Background()
	result, err := analyse(ctx, rt, paths, root)
	if err == nil {
		err = rt.Close(ctx)
	}
	if err == nil && rt.Rank() == 0 {
		_, err = fmt.Println(result)
	}
	if err != nil {
		if !errors.Is(err, gex.ErrAborted) { // else another rank has said why
			fmt.Fprintln(os.Stderr, "graph:", err)
		}
		rt.Abort(err)
		return 1
	}
	return 0
}

// analyse joins the job. Only rank 0's summary is complete.
func analyse(ctx context.Context, rt *gex.Runtime, paths []string, root *uint64) (summary, error) {
	in, g := newInput(rt, paths), newGraph(rt)
	if err := rt.Join(ctx); err != nil {
		return summary{}, err
	}
	edges, err := in.read(ctx)
	if err == nil {
		err = g.build(ctx, edges)
	}
	if err != nil {
		return summary{}, err
	}
	return g.summarise(ctx, root)
}

// parseFlags returns a nil root if none is given.
func parseFlags(args []string) (root *uint64, paths []string, err error) {
	flags := flag.NewFlagSet("graph", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("root", "", func(text string) error {
		id, err := parseVertex(text)
		root = &id
		return err
	})
	if err = flags.Parse(args); err == nil && flags.NArg() == 0 {
		err = errors.New("no file to read")
	}
	if err == nil && slices.Contains(flags.Args(), "-root") {
		err = errors.New("put -root before the files")
	}
	return root, flags.Args(), err
}
