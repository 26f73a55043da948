package bootstrap

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/worker"
)

// A parent and its worker are ranks 0 and 1 of a job of their own. They meet on their pipe:
//
//	from the parent  the job's id and its secret
//	from the worker  its Entry
//	from the parent  the verdict

// exitTime is how long a worker that has hung up may take to exit, so that its status can be told.
const exitTime = time.Second

// findPair says whether this process is a parent or a worker, and if so places it.
func (j *Job) findPair(o Options, env environment) (paired bool, err error) {
	placed := o.Custom != nil || o.Size != 0 || o.Rank != 0 || o.Addr != ""
	switch {
	case o.Worker != nil && (placed || o.Client):
		return false, badSetting("Config.Worker makes a job of its own: leave out Rank, Size, Addr, Bootstrap and Client")
	case o.Worker != nil:
		j.command, j.Launcher = o.Worker, "a parent"
	case placed || o.Client:
		return false, nil
	default:
		j.pipe, err = worker.Inherited(env(worker.Variable))
		if j.pipe == nil {
			return false, err
		}
		j.Rank, j.Launcher = 1, "a worker"
	}
	j.Size, j.Open = 2, false
	return true, nil
}

// Paired says whether this process is a parent or its worker.
func (j *Job) Paired() bool { return j.command != nil || j.pipe != nil }

// WorkerID returns the process id of a parent's worker, once that has started, or else 0.
func (j *Job) WorkerID() int {
	if j.command == nil || j.command.Process == nil {
		return 0
	}
	return j.command.Process.Pid
}

// startWorker is Join on a parent. A command starts only once, so it cannot be tried again.
func (r *round) startWorker(ctx context.Context) (*Directory, error) {
	if r.command.Process != nil {
		return nil, fmt.Errorf("%w: Config.Worker has been started already: give a new runtime a new exec.Cmd", errs.ErrInvalid)
	}
	process, pipe, err := worker.Start(r.command)
	if err != nil {
		return nil, fmt.Errorf("starting the worker: %w", err)
	}
	r.process = process
	meeting, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { // Its children may hold the pipe open.
		select {
		case <-process.Ended:
			cancel()
		case <-meeting.Done():
		}
	}()
	var verdict message
	err = r.overPipe(meeting, pipe, func() error {
		rand.Read(r.site.Job[:])
		r.site.Credentials.Secret = []byte(rand.Text())
		if _, err := pipe.Write(append(r.site.Job[:], r.site.Credentials.Secret...)); err != nil {
			return err
		}
		m, err := readMessage(pipe, maxUpward)
		if err == nil && m.Entry == nil {
			err = fmt.Errorf("%w: it sent no entry", errs.ErrCorrupt)
		}
		if err != nil {
			return err
		}
		verdict = compile([]*entry{r.prepare(nil), m.Entry})
		return verdict.write(pipe)
	})
	switch {
	case err == nil:
		return verdict.outcome(r.Size)
	case ctx.Err() != nil:
		return nil, fmt.Errorf("the worker has not called Join, and is killed: %w", ctx.Err())
	case errors.Is(err, errs.ErrCorrupt):
		return nil, &errs.PeerError{Rank: 1, Err: fmt.Errorf("meeting the worker: %w", err)}
	}
	status := cmp.Or(r.EndWorker(ctx, exitTime), errors.New("exit status 0"))
	return nil, &errs.PeerError{Rank: 1, Err: fmt.Errorf("the worker ended before it joined: %w", status)}
}

// joinParent is Join on a worker.
func (r *round) joinParent(ctx context.Context) (*Directory, error) {
	var verdict message
	err := r.overPipe(ctx, r.pipe, func() (err error) {
		r.site.Credentials.Secret = make([]byte, len(rand.Text()))
		for _, part := range [][]byte{r.site.Job[:], r.site.Credentials.Secret} {
			if _, err := io.ReadFull(r.pipe, part); err != nil {
				return err
			}
		}
		if err := (message{Entry: r.prepare(nil)}).write(r.pipe); err != nil {
			return err
		}
		verdict, err = readMessage(r.pipe, maxDownward)
		return err
	})
	if err != nil {
		return nil, &errs.PeerError{Rank: 0, Err: fmt.Errorf("meeting the parent: %w", cmp.Or(ctx.Err(), err))}
	}
	return verdict.outcome(r.Size)
}

// overPipe runs meet, whose reads and writes fail once ctx has ended. It closes the pipe if that fails.
func (r *round) overPipe(ctx context.Context, pipe *worker.Pipe, meet func() error) error {
	r.site.Pipe = pipe
	defer pipe.Met()
	stop := context.AfterFunc(ctx, func() { pipe.Close() })
	err := meet()
	if !stop() || err != nil {
		pipe.Close()
		return cmp.Or(err, ctx.Err())
	}
	return nil
}

// EndWorker waits for a parent's worker to exit, and kills it when ctx ends or the time is up.
// It returns how the worker ended, the first time, or else nil.
func (j *Job) EndWorker(ctx context.Context, patience time.Duration) error {
	process := j.process
	if process == nil {
		return nil
	}
	j.process = nil
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return process.End(ctx)
}
