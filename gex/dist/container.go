package dist

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/fnv"
	"reflect"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"github.com/activemsg/activemsg/gex"
)

// container is what all the containers share.
type container struct {
	kind  string // for errors, such as "Array[int64]"
	team  *gex.Team
	rt    *gex.Runtime
	ranks []int // of the job, by rank in the team
	freed atomic.Bool

	writes  atomic.Uint64 // counted once handled has them
	handled gex.Event

	// Only collectives use these, one at a time.
	handlers []handler
	synced   uint64 // writes at the last round of Sync
	reported error  // by Sync; the event repeats it until its next use
}

type handler interface{ Free() error }

// proposal is what the members compare before they register handlers.
type proposal struct {
	Name     [16]byte
	Digest   uint64
	Mismatch bool
}

func (c *container) init(team *gex.Team, kind string) error {
	c.kind, c.team, c.rt = kind, team, team.Runtime()
	if c.rt == nil {
		return c.failed("New", fmt.Errorf("%w: no team; Runtime.World gives that of all ranks", gex.ErrInvalid))
	}
	c.ranks = team.Ranks()
	return nil
}

// register is a collective. If all members give the same description and have no fault,
// each makes its handlers under a name that no other container has.
func (c *container) register(ctx context.Context, description string, fault error, handlers func(name string) []handler) error {
	digest := fnv.New64a()
	fmt.Fprint(digest, description, fault == nil)
	mine := proposal{Name: [16]byte([]byte(rand.Text())), Digest: digest.Sum64()}
	all, err := gex.AllReduceValue(ctx, c.team, mine, gex.OpFunc(func(a, b proposal) proposal {
		a.Mismatch = a.Mismatch || b.Mismatch || a.Digest != b.Digest
		return a
	}))
	switch {
	case err != nil:
		return err
	case fault != nil:
		return fault
	case all.Mismatch:
		return fmt.Errorf("%w: this rank makes %s, but another member something else: give all the same types and arguments", gex.ErrMismatch, description)
	}
	made := handlers(fmt.Sprintf("dist %.200s %s", c.kind, all.Name[:]))
	if err := c.team.Barrier(ctx); err != nil {
		return errors.Join(err, freeAll(made))
	}
	c.handlers = append(c.handlers, made...)
	return nil
}

func freeAll(handlers []handler) (err error) {
	for _, h := range handlers {
		err = errors.Join(err, h.Free())
	}
	return err
}

func (c *container) failed(call string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("dist: %s of %s: %w", call, c.kind, err)
}

// use runs a call, unless the container has been freed.
func (c *container) use(call string, f func() error) error {
	if c.freed.Load() {
		return c.failed(call, fmt.Errorf("%w: it has been freed", gex.ErrInvalid))
	}
	return c.failed(call, f())
}

// write is BatchHandler.Write for updates that Sync waits for. f's error is for the caller alone.
func write[T any](ctx context.Context, c *container, h *gex.BatchHandler[T], f func(w *gex.Writer[T]) error) error {
	var own error
	err := h.Write(ctx, func(w *gex.Writer[T]) error {
		c.writes.Add(1)
		own = f(w)
		return nil
	}, c.handled.Remote())
	if errors.Is(own, gex.ErrNotSent) {
		own = functionError{own}
	}
	return errors.Join(own, err)
}

// A functionError matches what a writer's function returned, except for ErrNotSent: only the
// writer can say that of all its items.
type functionError struct{ error }

func (e functionError) Is(target error) bool {
	return target != gex.ErrNotSent && errors.Is(e.error, target)
}

// exclusively runs f while none of the container's handlers runs.
func (c *container) exclusively(ctx context.Context, f func()) error {
	return c.rt.Endpoint("").Do(ctx, f)
}

// A fence is a method for which an empty call does nothing. Its reply shows that the
// caller's earlier messages have been handled.
type fence = gex.Method[struct{}, struct{}]

// read is exclusively, after the updates that the caller has sent to this member, which Do
// would overtake. A caller that must not wait reads what has arrived.
func (c *container) read(ctx context.Context, after *fence, f func()) error {
	if _, _, err := after.Call(ctx, c.rt.Rank(), struct{}{}, nil); err != nil && !errors.Is(err, gex.ErrWouldDeadlock) {
		return err
	}
	return c.exclusively(ctx, f)
}

// sync repeats rounds until one in which no member has begun a write since the last. Each
// member has then seen its earlier writes handled, so no handler is left to begin another.
func (c *container) sync(ctx context.Context) (lost error) {
	for {
		writes := c.writes.Load()
		if err := c.handled.Wait(ctx); err != nil && !errors.Is(err, c.reported) {
			lost, c.reported = errors.Join(lost, err), err
		}
		begun, err := gex.AllReduceValue(ctx, c.team, writes-c.synced, gex.Sum[uint64]())
		if err != nil {
			return errors.Join(lost, err)
		}
		c.synced = writes
		if begun == 0 {
			return lost
		}
	}
}

// Sync is a collective. It returns once every member's updates have taken effect, and
// those that they have led to in this container. Its error also says if any of this
// member's have failed. Unlike Quiesce, it involves no rank outside the team.
//
// When it returns on one member, another may already be sending its next updates.
func (c *container) Sync(ctx context.Context) error {
	return c.use("Sync", func() error { return c.sync(ctx) })
}

// Free is a collective that does Sync, and then ends the container on this rank, even if
// that has failed. Later calls that can fail do so with gex.ErrInvalid. Close frees all containers.
func (c *container) Free(ctx context.Context) error {
	return c.use("Free", func() error {
		err := c.sync(ctx)
		c.freed.Store(true)
		return errors.Join(err, freeAll(c.handlers))
	})
}

// catch, when deferred, turns a panic of the program's function into an error, so that the
// rest of a batch is not lost with it.
func catch(err *error) {
	if recovered := recover(); recovered != nil {
		*err = fmt.Errorf("%w: %v\n%s", gex.ErrPanic, recovered, debug.Stack())
	}
}

var errNoFunction = fmt.Errorf("%w: the function is nil", gex.ErrInvalid)

// checkPlain says why values of a type cannot travel as they lie in memory, if they cannot.
func checkPlain[T any](most uintptr) error {
	if err := checkNoPointers[T](); err != nil {
		return err
	}
	if size := reflect.TypeFor[T]().Size(); size == 0 || size > most {
		return fmt.Errorf("%w: a %s has %d bytes, and must have 1 to %d", gex.ErrInvalid, nameOf[T](), size, most)
	}
	return nil
}

func checkNoPointers[T any]() error {
	_, err := gex.View[byte]([]T(nil))
	return errors.Unwrap(err)
}

func nameOf[T any]() string { return reflect.TypeFor[T]().String() }

func checkLengths(lengths ...int) error {
	if slices.Min(lengths) != slices.Max(lengths) {
		return fmt.Errorf("%w: the slices have the lengths %v, which must be equal", gex.ErrInvalid, lengths)
	}
	return nil
}
