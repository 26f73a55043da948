// Command bench measures gex side by side with other libraries, and writes the
// tables of docs/performance.md. Run it in its own directory, on Linux:
//
//	go run . [-run REGEXP] [-rounds N] [-against COMMIT]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

type options struct {
	rows                *regexp.Regexp
	rounds, extraRounds int
	duration            time.Duration
	doc, against        string
	list, verbose       bool
}

func parseFlags() (options, error) {
	o := options{rows: regexp.MustCompile("")}
	flag.Func("run", "measure the rows whose names match this `regexp`; see -list (default all)", func(s string) (err error) {
		o.rows, err = regexp.Compile(s)
		return err
	})
	flag.IntVar(&o.rounds, "rounds", 7, "alternating runs of each row of the kernels, services, main and handlers tables")
	flag.IntVar(&o.extraRounds, "extra-rounds", 3, "the same for the other tables")
	flag.DurationVar(&o.duration, "time", 150*time.Millisecond, "length of a run in the main and handlers tables; the others scale with it")
	flag.StringVar(&o.doc, "doc", "../docs/performance.md", "`page` that gets each table measured in full; empty for none")
	flag.StringVar(&o.against, "against", "", "measure the working tree against this `commit`, with no peers, and write no page")
	flag.BoolVar(&o.list, "list", false, "print the rows' names and exit")
	flag.BoolVar(&o.verbose, "v", false, "print every run")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: choose rows with -run", flag.Arg(0))
	case o.rounds < 1 || o.extraRounds < 1 || o.duration <= 0:
		return o, errors.New("-rounds, -extra-rounds and -time must be positive")
	}
	return o, nil
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run builds the programs, which may need the network, and then starts this
// command again without one to measure them.
func run(ctx context.Context) error {
	opts, err := parseFlags()
	if err != nil {
		return err
	}
	dir, isolated := os.LookupEnv(dirVariable)
	if !isolated {
		dir, err = os.MkdirTemp("", "gex-bench")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
	}
	l, err := newLab(ctx, dir, opts)
	if err != nil {
		return err
	}
	tables := l.chosenTables()
	if opts.against != "" {
		for _, f := range missingFeatures(ctx, "..", opts.against) {
			if i := slices.IndexFunc(tables, func(t table) bool { return t.name == f.table }); i >= 0 {
				if !isolated {
					log.Printf("leaving out the %s table, since %s has no %s", f.table, opts.against, f.source)
				}
				tables = slices.Delete(tables, i, i+1)
			}
		}
	}
	switch {
	case len(tables) == 0:
		return fmt.Errorf("no row matches %q: see -list", opts.rows)
	case opts.list:
		for _, t := range tables {
			for _, r := range t.rows {
				fmt.Println(t.nameOf(r))
			}
		}
		return nil
	case opts.against != "":
		for i, t := range tables {
			tables[i] = l.againstCommit(t)
		}
	}
	if isolated {
		if err := raiseLoopback(); err != nil {
			return err
		}
		return l.measureAll(ctx, tables)
	}
	if err := l.build(ctx, tables); err != nil {
		return err
	}
	err = runIsolated(ctx, dir)
	if _, ok := errors.AsType[*exec.ExitError](err); ok {
		return errors.New("not everything was measured")
	}
	return err
}
