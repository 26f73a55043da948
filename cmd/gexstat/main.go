// Command gexstat shows what the ranks of the user's gex jobs on this host are
// doing. See gexstat -h.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/activemsg/activemsg/internal/launch"
	"github.com/activemsg/activemsg/internal/probe"
	"github.com/activemsg/activemsg/internal/status"
	"github.com/activemsg/activemsg/internal/version"
)

const usage = `Usage: gexstat [flags] [JOB...]

Shows what each rank of your running gex jobs on this host is doing or waiting
for, and gives a verdict. JOB is a job's name, as gexstat prints it, or the
process id of one of its ranks.

  -watch D    show it afresh every D, such as 1s, until interrupted
  -json       print one line of JSON, with all of each rank's counters
  -stacks     add the stacks of each process's goroutines
  -timeout D  how long a rank may take to answer (default 2s)
  -version    print the version

Rates count messages and their payloads. PENDING is operations that have not
completed, INBOX messages that wait for their handler, and OVERFLOW what
handlers have sent without credit.

The exit status is 1 if no job is found, and 2 for bad usage.
`

// rateTime is how long rates are measured over when there is no earlier view.
const rateTime = 250 * time.Millisecond

type settings struct {
	watch, timeout        time.Duration
	json, stacks, version bool
	jobs                  []string
	clear                 bool // the screen, between views
}

func main() { os.Exit(run(context.Background(), os.Args[1:], os.Stdout, os.Stderr)) }

func parseFlags(args []string) (s settings, err error) {
	flags := flag.NewFlagSet("gexstat", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	s.timeout = probe.AnswerTime
	for name, d := range map[string]*time.Duration{"watch": &s.watch, "timeout": &s.timeout} {
		flags.Func(name, "", func(text string) (err error) {
			*d, err = time.ParseDuration(text)
			if err != nil || *d <= 0 {
				return errors.New("want a duration with its unit, such as 1s")
			}
			return nil
		})
	}
	flags.BoolVar(&s.json, "json", false, "")
	flags.BoolVar(&s.stacks, "stacks", false, "")
	flags.BoolVar(&s.version, "version", false, "")
	for err = flags.Parse(args); err == nil && flags.NArg() > 0; err = flags.Parse(flags.Args()[1:]) {
		s.jobs = append(s.jobs, flags.Arg(0))
	}
	return s, err
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	s, err := parseFlags(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, usage)
		return 0
	case err != nil:
		fmt.Fprintf(stderr, "gexstat: %v\nUsage: gexstat [flags] [JOB...]; gexstat -h lists the flags.\n", err)
		return 2
	case s.version:
		fmt.Fprintln(stdout, version.Line("gexstat"))
		return 0
	}
	if file, is := stdout.(*os.File); is {
		s.clear = s.watch > 0 && !s.json && launch.IsTerminal(file)
	}
	if err := s.show(ctx, stdout); err != nil && ctx.Err() == nil {
		fmt.Fprintln(stderr, "gexstat:", err)
		return 1
	}
	return 0
}

func (s settings) show(ctx context.Context, out io.Writer) error {
	var earlier []*probe.Job
	pause := time.Duration(0)
	if !s.json {
		// Ranks that miss this one only get their rates since they began.
		earlier, _ = s.survey(ctx, probe.ForStatus, min(s.timeout, rateTime))
		pause = rateTime * time.Duration(min(len(earlier), 1))
	}
	for ; ; pause = s.watch {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
		jobs, err := s.survey(ctx, s.question(), s.timeout)
		if err != nil {
			return err
		}
		if _, err := out.Write(s.format(jobs, earlier)); err != nil {
			return err
		}
		earlier = jobs
		if s.watch == 0 && len(jobs) == 0 {
			return s.noJob()
		} else if s.watch == 0 {
			return nil
		}
	}
}

func (s settings) noJob() error {
	if len(s.jobs) > 0 {
		return fmt.Errorf("found no job %s; give a job's name or the process id of a rank, which gexstat alone lists", status.Printable(fmt.Sprint(s.jobs)))
	}
	return errors.New("found no job; it sees ranks between Join and Close that have your user id and network namespace")
}

func (s settings) question() probe.Question {
	switch {
	case s.stacks:
		return probe.ForStacks
	case s.json:
		return probe.ForStats
	}
	return probe.ForStatus
}

func (s settings) survey(ctx context.Context, q probe.Question, patience time.Duration) ([]*probe.Job, error) {
	places, err := probe.Places()
	if err != nil {
		return nil, err
	}
	wanted := map[string]bool{}
	for _, p := range places {
		if len(s.jobs) == 0 || slices.Contains(s.jobs, p.Job) || slices.Contains(s.jobs, strconv.Itoa(p.PID)) {
			wanted[p.Job] = true
		}
	}
	places = slices.DeleteFunc(places, func(p probe.Place) bool { return !wanted[p.Job] })
	return probe.Survey(ctx, places, q, patience), ctx.Err()
}
