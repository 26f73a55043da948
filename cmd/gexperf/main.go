// Command gexperf measures the runtime through its public API, with default
// settings. Run it under a launcher:
//
//	gexrun -n 2 gexperf -test am-lat
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/internal/version"
)

func main() {
	opts, err := parseFlags(os.Args[1:])
	switch {
	case errors.Is(err, flag.ErrHelp):
		usage(os.Stdout)
	case err != nil:
		fmt.Fprintf(os.Stderr, "gexperf: %v (see gexperf -h)\n", err)
		os.Exit(2)
	case opts.version:
		fmt.Println(version.Line("gexperf"))
	default:
		if err := run(context.Background(), opts); err != nil {
			fmt.Fprintln(os.Stderr, "gexperf:", err)
			os.Exit(1)
		}
	}
}

func run(ctx context.Context, opts options) error {
	rt, err := gex.New(gex.Config{})
	if err != nil {
		return err
	}
	if err := runTests(ctx, rt, opts, os.Stdout); err != nil {
		rt.Abort(err)
		return err
	}
	return rt.Close(ctx)
}

// runTests is one rank's part in the chosen tests. Rank 0 writes the results.
func runTests(ctx context.Context, rt *gex.Runtime, opts options, out io.Writer) error {
	s := newSession(rt, opts)
	if err := rt.Join(ctx); err != nil {
		return err
	}
	s.down = rt.PeerDown(ctx)
	if rt.Rank() != 0 {
		out = io.Discard
	}
	report := reporter{out: out, opts: opts}
	for _, t := range opts.tests {
		r, err := s.measure(ctx, t)
		if err == nil {
			err = report.print(t, r)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
	}
	return nil
}
