package dispatch

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
)

// tasks counts the goroutines that quiescence waits for: concurrent handlers,
// and those started with Go.
type tasks struct {
	started, ended atomic.Uint64

	tasksMu  sync.Mutex
	running  map[uint64]*Handler // by goroutine; nil for Go
	count    int                 // of concurrent handlers
	bytes    int                 // of their messages
	finished atomic.Uint64       // concurrent handlers, ever
	stuckAt  atomic.Uint64       // 1 + finished, when the cap last failed to ease
}

// InTask says whether the caller is a concurrent handler or was started with Go.
func (d *Dispatcher) InTask() bool {
	d.tasksMu.Lock()
	defer d.tasksMu.Unlock()
	_, found := d.running[cpu.Goroutine()]
	return found
}

// Tasks returns how many goroutines run each concurrent handler, and under nil
// how many were started with Go.
func (d *Dispatcher) Tasks() map[*Handler]int {
	d.tasksMu.Lock()
	defer d.tasksMu.Unlock()
	counts := map[*Handler]int{}
	for _, h := range d.running {
		counts[h]++
	}
	return counts
}

// Go runs f on a goroutine that quiescence waits for.
func (d *Dispatcher) Go(f func(context.Context) error) {
	d.started.Inc()
	go d.task(nil, func() error { return f(d.cfg.Context) }, func(err error) {
		if err != nil {
			d.cfg.Report(fmt.Errorf("a goroutine started with Go: %w", err))
		}
	})
}

// task runs f, and then end with its error, however it ends.
func (d *Dispatcher) task(h *Handler, f func() error, end func(error)) {
	self := cpu.Goroutine()
	d.tasksMu.Lock()
	d.running[self] = h
	d.tasksMu.Unlock()
	var err error
	returned := false
	defer func() {
		if !returned {
			err = poller.Mishap(recover())
		}
		end(err)
		d.tasksMu.Lock()
		delete(d.running, self)
		d.tasksMu.Unlock()
		if d.ended.Inc() == d.started.Load() {
			d.cfg.Eased.Wake()
		}
	}()
	err = f()
	_ = errors.Is(err, errs.ErrPanic) // a nil pointer in err panics here, where that is caught
	returned = true
}

// spawn starts a concurrent handler for the endpoint's current message.
func (e *Endpoint) spawn(body []byte, large *batch) {
	d, from := e.d, &e.delivery
	m := &Delivery{Context: from.Context, From: from.From, flow: from.flow, handler: from.handler, head: from.head}
	if m.head.Has(wire.Tracked) {
		m.id = wire.Word(body, 0)
	}
	if !e.admit(len(body)) {
		m.fail(Refused, fmt.Errorf("%w: the limits are %d handlers and %d bytes, and none ended for %v: send fewer at once, or raise Limits.MaxConcurrent or MaxConcurrentBytes",
			errs.ErrBusy, d.cfg.MaxConcurrent, d.cfg.MaxConcurrentBytes, patience))
		return
	}
	var buffer *bytepool.Buffer
	if large != nil {
		buffer, large.buffer = large.buffer, nil
	} else {
		buffer = d.cfg.Buffers.Get(len(body))
		copy(buffer.Bytes, body)
	}
	size := len(body)
	header, payload, unusable := m.unpack(buffer.Bytes[:size:size])
	d.started.Inc()
	go d.task(m.handler, func() error {
		if unusable != nil {
			return unusable
		}
		pprof.SetGoroutineLabels(e.labels)
		if m.handler.Timed {
			// The budget ends the header.
			if budget := time.Duration(wire.Word(header, m.handler.prefix/8-1)); budget > 0 {
				var cancel context.CancelFunc
				m.Context, cancel = context.WithTimeout(m.Context, budget)
				defer cancel()
			}
		}
		return m.handler.Invoke(m, header, payload)
	}, func(err error) {
		m.conclude(err)
		buffer.Free()
		d.tasksMu.Lock()
		d.count, d.bytes = d.count-1, d.bytes-size
		d.tasksMu.Unlock()
		d.finished.Inc()
	})
}

// admit takes a concurrent handler's share of the caps. At a cap it waits, which
// holds the senders back, for as long as handlers keep ending.
func (e *Endpoint) admit(size int) bool {
	d := e.d
	full := func() bool {
		d.tasksMu.Lock()
		defer d.tasksMu.Unlock()
		if d.count > 0 && (d.count >= d.cfg.MaxConcurrent || d.bytes+size > d.cfg.MaxConcurrentBytes) {
			return true
		}
		d.count, d.bytes = d.count+1, d.bytes+size
		return false
	}
	if !full() {
		return true
	}
	if d.stuckAt.Load() != 1+d.finished.Load() && e.waitWhile(patience, full, d.finished.Load) {
		return true
	}
	d.stuckAt.Store(1 + d.finished.Load())
	return false
}
