// Heat finds the steady temperatures of a square plate by Jacobi iteration. Each
// rank owns a tile. In every step it computes the tile's rim, puts that straight
// into its neighbours' halos, and computes the interior while the puts travel.
//
//	gexrun -n 4 heat -o heat.png
//
// The result has the same bits with any number of ranks. In an open job the ranks
// also keep checkpoints in each other's memory, and it has the same bits whichever
// of them are killed:
//
//	gexrun -n 4 -restart 3 heat
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/activemsg/activemsg/gex"
)

func main() {
	var p problem
	flag.IntVar(&p.size, "size", 256, "cells along a side of the plate")
	flag.IntVar(&p.steps, "steps", 20000, "the most steps to take")
	flag.Float64Var(&p.tolerance, "tolerance", 2e-5, "stop when no cell changes by more in a step")
	output := flag.String("o", "heat.png", "the image to write")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "heat: unexpected argument %q\n", flag.Arg(0))
		os.Exit(2)
	}
	if err := run(context.Background(), p, *output); err != nil {
		fmt.Fprintln(os.Stderr, "heat:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, p problem, output string) error {
	rt, err := gex.New(gex.Config{})
	if err != nil {
		return err
	}
	if rt.Rank() < 0 || rt.Rank() >= rt.Size() {
		return errors.New("the plate has a tile only for the job's first ranks: set GEX_SIZE, and a GEX_RANK below it")
	}
	s := newSolver(rt, p)
	if err := rt.Join(ctx); err != nil {
		return err
	}
	publish := func(r result) error {
		fmt.Printf("%d steps, last change %.3g, sha256 %x\n", r.steps, r.change, sha256.Sum256(gex.Bytes(r.plate)))
		return writePNG(output, r.plate, p.size)
	}
	if rt.IsOpen() {
		return s.survive(ctx, publish)
	}
	r, err := s.solve(ctx)
	if err != nil {
		rt.Abort(err)
		return err
	}
	if rt.Rank() == 0 {
		err = publish(r)
	}
	return errors.Join(err, rt.Close(ctx))
}
