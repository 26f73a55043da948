package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/activemsg/activemsg/gex"
)

// Worklist holds work that fans out, such as the frontier of a search. Its handler only
// queues items. The program's goroutine expands them, and so can wait for credit: however
// many items each leads to, no send overflows.
type Worklist[T any] struct {
	container
	handler *gex.BatchHandler[T]
	queue   []T // the handler's

	round, next []T // Run's: what is left of this round, and all of the next
}

// ErrStopped is the error of [Worklist.Run] on the other members when it fails on one.
var ErrStopped = errors.New("another member has failed")

const maxItem = 512

// NewWorklist is a collective that returns an empty worklist. T has no pointers, and at
// most 512 bytes.
//
// accept, unless it is nil, sees each item as it arrives, and says whether to queue it. A
// search marks its vertices there, so that the queue holds each once. It runs as a plain
// handler, possibly while Run expands other items, so expand needs atomics or a lock to read
// what accept changes. If it panics, that item alone is dropped, and the sender's Run or
// Sync fails.
func NewWorklist[T any](ctx context.Context, team *gex.Team, accept func(item T) bool) (*Worklist[T], error) {
	l := new(Worklist[T])
	if err := l.init(team, "Worklist["+nameOf[T]()+"]"); err != nil {
		return nil, err
	}
	err := l.register(ctx, "a "+l.kind, checkPlain[T](maxItem), func(name string) []handler {
		l.handler = gex.HandleBatch(l.rt, name, func(_ context.Context, _ int, items []T) (failed error) {
			for len(items) > 0 {
				n, err := l.enqueue(items, accept)
				items, failed = items[n:], cmp.Or(failed, err)
			}
			return failed
		})
		return []handler{l.handler}
	})
	if err != nil {
		return nil, l.failed("New", err)
	}
	return l, nil
}

// enqueue queues the items that accept takes, and returns how many it has seen: all,
// unless accept panics.
func (l *Worklist[T]) enqueue(items []T, accept func(T) bool) (seen int, err error) {
	defer catch(&err)
	for _, item := range items {
		seen++
		if accept == nil || accept(item) {
			l.queue = append(l.queue, item)
		}
	}
	return seen, nil
}

// Add calls f with a writer that queues items at members of the team. It names them by
// their ranks in the job, not in the team.
func (l *Worklist[T]) Add(ctx context.Context, f func(w *gex.Writer[T]) error) error {
	return l.use("Add", func() error {
		if f == nil {
			return errNoFunction
		}
		return l.write(ctx, f)
	})
}

func (l *Worklist[T]) write(ctx context.Context, f func(w *gex.Writer[T]) error) error {
	err := write(ctx, &l.container, l.handler, f)
	if errors.Is(err, gex.ErrNoHandler) && l.team.Size() < l.rt.Size() {
		return fmt.Errorf("items go only to the team's members, named by their ranks in the job: %w", err)
	}
	return err
}

// Run is a collective that calls expand for each item queued here, until no member has
// any. expand runs on the caller's goroutine, and adds further items with the writer.
//
// The members go in rounds: all that one round adds is accepted before the next round
// expands any of it. So a search is breadth first. Within a round the order is not
// promised. For speed, start an item with the index at which expand looks into its arrays:
// Run roughly sorts a large round by an integer of 4 or 8 bytes that starts items of at
// most 32 bytes.
//
// If expand fails, the members stop after that round, the others with ErrStopped. That
// item, and all that were not expanded, stay queued for another Run, which first ends
// that round. Run does not recover a panic in expand, and cannot be resumed after one.
func (l *Worklist[T]) Run(ctx context.Context, expand func(w *gex.Writer[T], item T) error) error {
	return l.use("Run", func() error {
		sort := sorterFor[T]()
		var failed error
		if expand == nil {
			failed = errNoFunction
		}
		for {
			failed = cmp.Or(failed, l.sync(ctx)) // not Join, since sync reports the writer's error again
			failed = errors.Join(failed, l.exclusively(ctx, l.takeQueue))
			unfinished, more, err := l.agree(ctx, failed)
			switch {
			case err != nil:
				return err
			case unfinished:
			case more:
				l.round, l.next = l.next, nil
				sort(l.round)
			default:
				l.round, l.next = nil, nil
				return nil
			}
			failed = l.expand(ctx, expand)
		}
	})
}

// takeQueue moves the queue to the next round. Unless a Run has failed, that copies nothing.
func (l *Worklist[T]) takeQueue() {
	if len(l.round)+len(l.next) == 0 {
		l.next, l.queue, l.round = l.queue, l.round, nil
	} else {
		l.next, l.queue = append(l.next, l.queue...), l.queue[:0]
	}
}

// agree says whether any member has items in this round and in the next, or why they all stop.
func (l *Worklist[T]) agree(ctx context.Context, failed error) (unfinished, more bool, err error) {
	most := []int{len(l.round), len(l.next), -1}
	if failed != nil {
		most[2] = l.rt.Rank()
	}
	err = gex.AllReduce(ctx, l.team, most, most, gex.Max[int]())
	switch {
	case failed != nil:
		return false, false, failed
	case err == nil && most[2] >= 0:
		return false, false, fmt.Errorf("%w: see rank %d's error", ErrStopped, most[2])
	}
	return most[0] > 0, most[1] > 0, err
}

// expand leaves in the round the items that it has not expanded.
func (l *Worklist[T]) expand(ctx context.Context, f func(*gex.Writer[T], T) error) error {
	round, done := l.round, 0
	err := l.write(ctx, func(w *gex.Writer[T]) error {
		for ; done < len(round) && (done%256 != 0 || w.Err() == nil); done++ {
			if err := f(w, round[done]); err != nil {
				return err
			}
		}
		return nil
	})
	l.round = slices.Delete(round, 0, done)
	return err
}
