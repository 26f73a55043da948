package gex

import (
	"context"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/poller"
)

// A Completion asks an asynchronous operation to tell of one of its two stages.
// Local completion: the caller's buffers are free again. Remote completion, which
// never comes first: the handler has finished, or the data is in place.
type Completion struct {
	stage    completion.Stage
	event    *Event
	callback func(error)
}

// OnLocal has f called at local completion. Callbacks run one at a time on a
// goroutine of the runtime and, like plain handlers, must not wait.
func OnLocal(f func(error)) Completion { return Completion{stage: completion.Local, callback: f} }

// OnRemote is OnLocal for remote completion.
func OnRemote(f func(error)) Completion { return Completion{stage: completion.Remote, callback: f} }

// Event waits for one completion or for a group. It is done whenever all the
// completions given to it have fired, and can then be used again. The zero value
// is ready, and done. It must not be copied after use.
type Event struct {
	pending atomic.Int64 // changed under mu
	changed notify.List

	mu     sync.Mutex
	engine *engine.Engine
	done   chan struct{} // made on demand
	err    error
	seen   bool // err was returned, so the next use forgets it
}

// Local asks an operation to count its local completion in the event.
func (e *Event) Local() Completion { return Completion{stage: completion.Local, event: e} }

// Remote asks an operation to count its remote completion in the event.
func (e *Event) Remote() Completion { return Completion{stage: completion.Remote, event: e} }

// Wait waits until the event is done, and returns Err. If ctx ends first, the
// operations go on and their buffers are still in use.
func (e *Event) Wait(ctx context.Context) error {
	e.mu.Lock()
	rank := e.engine
	e.mu.Unlock()
	if rank != nil && e.pending.Load() > 0 {
		err := rank.WaitOutlasting(ctx, &e.changed, poller.Reason{What: "an event", Rank: -1}, func() bool { return e.pending.Load() == 0 })
		if err != nil {
			return errs.Failed("Wait", err)
		}
	}
	return e.Err()
}

// Done returns a channel that is closed when the event is next done, for select.
func (e *Event) Done() <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.done == nil {
		if e.done = make(chan struct{}); e.pending.Load() == 0 {
			close(e.done)
		}
	}
	return e.done
}

// Err returns the first error among the event's completions. Once it has been
// returned for an event that is done, the event's next use forgets it.
func (e *Event) Err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.seen = e.pending.Load() == 0
	return e.err
}

func (e *Event) add(rank *engine.Engine) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.engine = rank; e.pending.Inc() == 1 {
		e.done = nil
	}
	if e.seen {
		e.err, e.seen = nil, false
	}
}

// observer keeps Complete out of Event's methods.
type observer Event

func (e *observer) Complete(r completion.Result) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err == nil {
		e.err = r.Err
	}
	if e.pending.Dec() == 0 {
		if e.done != nil {
			close(e.done)
		}
		e.changed.Wake()
	}
}

// watch appends the watchers for an operation, which must tell each one once.
func watch(rank *engine.Engine, watchers []completion.Watcher, done []Completion) []completion.Watcher {
	for _, c := range done {
		if c.event != nil {
			c.event.add(rank)
			watchers = append(watchers, completion.Watcher{Stage: c.stage, Observer: (*observer)(c.event)})
		} else if c.callback != nil {
			watchers = append(watchers, completion.Watcher{Stage: c.stage, Callback: c.callback})
		}
	}
	return watchers
}
