package gextest

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/internal/launch"
)

const (
	execVariable = "GEXTEST_EXEC"
	// callVariable tells a rank's process which call of Run it belongs to.
	callVariable = "GEXTEST_CALL"
	// The lines by which a rank shows that it reached that call, and that its
	// function and Close returned.
	reached  = "gextest: this rank has started"
	finished = "gextest: this rank has finished"
)

// calls counts, for each running test, its calls of Run with Processes.
var calls = struct {
	sync.Mutex
	of map[testing.TB]int
}{of: map[testing.TB]int{}}

// nameCall names this call of Run, alike in every process.
func nameCall(t testing.TB) string {
	calls.Lock()
	defer calls.Unlock()
	calls.of[t]++
	if calls.of[t] == 1 {
		t.Cleanup(func() {
			calls.Lock()
			defer calls.Unlock()
			delete(calls.of, t)
		})
	}
	return fmt.Sprint(t.Name(), " ", calls.of[t])
}

func (j *job) runProcesses(ctx context.Context) error {
	if _, ok := j.t.(*testing.B); ok {
		return errors.New("the Processes option is for tests: run a benchmark's ranks in one process")
	}
	switch call := nameCall(j.t); os.Getenv(callVariable) {
	case "":
		return j.supervise(ctx, call)
	case call:
		return j.beRank(ctx)
	}
	return nil // a rank on its way to a later call
}

func (j *job) beRank(ctx context.Context) error {
	fmt.Println(reached)
	rt, err := j.newRuntime(j.common())
	if err == nil {
		err = j.runRanks(ctx, []*gex.Runtime{rt})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, strings.Replace(err.Error(), fmt.Sprintf("rank %s failed first: ", os.Getenv("GEX_RANK")), "", 1))
		j.t.FailNow()
	}
	fmt.Println(finished)
	j.t.SkipNow()
	return nil
}

func (j *job) supervise(ctx context.Context, call string) error {
	command, err := j.command(ctx)
	if err != nil {
		return err
	}
	outputs := make([]*rankOutput, j.size)
	ranks, err := launch.Start(launch.Options{
		Ranks: j.size, Command: command, KeepGoing: len(j.mortal) > 0,
		// By default, the race detector holds up every exit for a second.
		Env: []string{callVariable + "=" + call, "GORACE=atexit_sleep_ms=0 " + os.Getenv("GORACE")},
		Output: func(rank int) (stdout, stderr io.Writer) {
			outputs[rank] = &rankOutput{rank: rank, log: j.log}
			return outputs[rank], &rankOutput{rank: rank, log: j.log}
		},
	})
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- ranks.Wait(context.Background()) }()
	if err := j.await(ctx, ranks, ended); err != nil {
		return err
	}
	for rank, out := range outputs {
		switch {
		case j.mayFail(rank) || out.finished:
		case out.reached:
			return fmt.Errorf("rank %d exited before its function returned", rank)
		default:
			return fmt.Errorf("rank %d never reached this call of Run: the test must take the same path in every process", rank)
		}
	}
	return nil
}

// await returns the job's first cause of failure, leaving out ranks that may fail.
func (j *job) await(ctx context.Context, ranks *launch.Job, ended <-chan error) error {
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	var overdue <-chan time.Time
	var late error
	for done := ctx.Done(); ; {
		select {
		case err := <-ended:
			if _, byRank := errors.AsType[*launch.Failure](err); byRank && len(j.mortal) > 0 {
				_, err = j.survey(ranks)
			}
			return errors.Join(late, err)
		case <-tick.C:
			if over, err := j.survey(ranks); len(j.mortal) > 0 && (over || err != nil) {
				for _, rank := range j.mortal {
					if rank >= 0 && rank < j.size {
						ranks.Signal(rank, syscall.SIGKILL)
					}
				}
				if err != nil {
					ranks.Stop(err)
				}
			}
		case <-done:
			done, overdue = nil, time.After(2*grace) // the ranks report first, if they can
		case <-overdue:
			late = fmt.Errorf("the ranks did not exit after the context ended: %w", ctx.Err())
			ranks.Stop(late)
		}
	}
}

// survey says whether all the ranks that must not fail have exited, or which failed.
func (j *job) survey(ranks *launch.Job) (over bool, err error) {
	over = true
	for rank := range j.size {
		if status, exited := ranks.Status(rank); !j.mayFail(rank) {
			over = over && exited
			if exited && status != 0 {
				return over, fmt.Errorf("rank %d failed: see its output", rank)
			}
		}
	}
	return over, nil
}

// command runs this test alone, with the flags that the program itself defines.
func (j *job) command(ctx context.Context) ([]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(j.t.Name()), "/", "$/^") + "$"
	command := append(strings.Fields(os.Getenv(execVariable)), self, "-test.v", "-test.run="+pattern)
	if deadline, ok := ctx.Deadline(); ok {
		command = append(command, fmt.Sprint("-test.timeout=", time.Until(deadline)+3*grace))
	}
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") || f.Name == "test.short" || f.Name == "test.gocoverdir" {
			command = append(command, "-"+f.Name+"="+f.Value.String())
		}
	})
	return command, nil
}

// chatter matches what package testing prints of every test.
var chatter = regexp.MustCompile(`^(=== [A-Z]+ |\s*--- (PASS|SKIP|FAIL): |(PASS|FAIL)$|coverage: )`)

// rankOutput passes one stream of a rank to the log, line by line.
type rankOutput struct {
	rank              int
	log               io.Writer
	rest              []byte
	reached, finished bool
}

func (o *rankOutput) Write(p []byte) (int, error) {
	o.rest = append(o.rest, p...)
	for {
		line, rest, whole := bytes.Cut(o.rest, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		o.rest = rest
		o.take(string(line))
	}
}

func (o *rankOutput) Close() error {
	o.take(string(o.rest))
	return nil
}

func (o *rankOutput) take(line string) {
	line, start := strings.CutSuffix(line, reached)
	line, end := strings.CutSuffix(line, finished)
	o.reached, o.finished = o.reached || start, o.finished || end
	if line != "" && !chatter.MatchString(line) {
		fmt.Fprintf(o.log, "[rank %d] %s\n", o.rank, line)
	}
}
