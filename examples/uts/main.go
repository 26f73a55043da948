// Uts counts a binomial tree of the Unbalanced Tree Search benchmark, with one
// worker on each rank and work stealing between them. The defaults give the
// published tree T3:
//
//	$ gexrun -n 2 uts -b 2000 -q 0.124875 -m 8 -r 42
//	nodes=4112897 depth=1572 leaves=3599034
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/activemsg/activemsg/gex"
)

func main() {
	var t tree
	flag.IntVar(&t.rootChildren, "b", 2000, "children of the root")
	flag.Float64Var(&t.probability, "q", 0.124875, "probability that another node has children")
	flag.IntVar(&t.children, "m", 8, "how many it then has")
	seed := flag.Int64("r", 42, "seed of the root")
	serial := flag.Bool("serial", false, "search in plain Go, without the runtime")
	flag.Parse()
	t.seed = uint32(*seed)

	err := t.check()
	if flag.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	} else if *seed != int64(t.seed) && *seed != int64(int32(t.seed)) {
		err = errors.New("-r must fit in 32 bits")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "uts:", err)
		os.Exit(2)
	}
	if *serial {
		fmt.Println(searchSerially(t))
	} else if err := run(context.Background(), t); err != nil {
		fmt.Fprintln(os.Stderr, "uts:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, t tree) error {
	rt, err := gex.New(gex.Config{})
	if err != nil {
		return err
	}
	w := newWorker(rt, t)
	if err := rt.Join(ctx); err != nil {
		return err
	}
	all, err := w.count(ctx)
	if err == nil && rt.Rank() == 0 {
		fmt.Println(all)
	}
	return errors.Join(err, rt.Close(ctx))
}

// count searches with the other ranks, and returns the totals on rank 0.
func (w *worker) count(ctx context.Context) (totals, error) {
	w.rt.Go(w.work)
	if err := w.rt.Quiesce(ctx); err != nil {
		return totals{}, err
	}
	all := []totals{w.totals}
	err := gex.Reduce(ctx, w.rt.World(), all, all, gex.OpFunc(func(a, b totals) totals {
		return totals{a.nodes + b.nodes, max(a.depth, b.depth), a.leaves + b.leaves}
	}), 0)
	return all[0], err
}
