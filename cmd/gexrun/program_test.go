package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/activemsg/activemsg/gex"
)

const markup = "<script>alert(1)</script>\x1b[2J"

// playProgram has each of three ranks send 7 messages to the next. Then the scene
// says how rank 1 ends the job.
func playProgram(scene string) int {
	ctx := context.Background()
	rt, err := gex.New(gex.Config{})
	if err != nil {
		panic(err)
	}
	h := gex.Handle(rt, markup, func(context.Context, gex.Message[int64]) error { return nil })
	err = rt.Join(ctx)
	for range 7 {
		err = errors.Join(err, h.Send(ctx, (rt.Rank()+1)%3, 0, make([]byte, 100)))
	}
	if err = errors.Join(err, rt.Quiesce(ctx)); rt.Rank() == 1 {
		switch scene {
		case "abort":
			rt.Abort(errors.New(markup))
			return 3
		case "kill":
			time.Sleep(2 * time.Second) // for a poll to find it
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		case "skip":
			time.Sleep(time.Hour)
		}
	}
	if err = errors.Join(err, rt.Barrier(ctx), rt.Close(ctx)); err != nil {
		fmt.Fprintf(os.Stderr, "%q\n", err)
		return 1
	}
	return 0
}
