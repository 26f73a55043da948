package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/activemsg/activemsg/internal/launch"
)

// promptDelay is how soon a person at the terminal sees rank 0's unfinished line.
const promptDelay = 100 * time.Millisecond

// output is gexrun's standard output and error, which it shares with the ranks.
type output struct {
	settings
	stdout, stderr *launch.Console
	interactive    bool
}

func newOutput(s settings) *output {
	o := &output{settings: s, stdout: launch.NewConsole(os.Stdout), stderr: launch.NewConsole(os.Stderr)}
	out, _ := os.Stdout.Stat()
	errOut, _ := os.Stderr.Stat()
	if out != nil && errOut != nil && os.SameFile(out, errOut) {
		o.stderr = o.stdout
	}
	o.interactive = launch.IsTerminal(os.Stdin) && launch.IsTerminal(os.Stdout)
	return o
}

func (o *output) forRank(rank int) (stdout, stderr io.Writer) {
	stream := func(c *launch.Console) io.Writer {
		s := c.Stream()
		s.Verbatim = !o.tag // the console still starts a new line for the next writer
		if o.tag {
			s.Prefix = fmt.Sprintf("[%d] ", rank)
		}
		if rank == 0 && o.interactive {
			s.Patience = promptDelay
		}
		return s
	}
	return stream(o.stdout), stream(o.stderr)
}

// say prints gexrun's own lines. Once ctx has ended it does not wait long for a
// reader that is stuck.
func (o *output) say(ctx context.Context, text string) {
	said := make(chan struct{})
	go func() {
		defer close(said)
		s := o.stderr.Stream()
		s.Prefix = "gexrun: "
		fmt.Fprintln(s, strings.TrimSpace(text))
	}()
	select {
	case <-said:
	case <-ctx.Done():
		select {
		case <-said:
		case <-time.After(launch.Grace):
		}
	}
}
