package dispatch

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/errs"
)

// Kept is a call that its handler answers later. Until then it counts as a concurrent
// handler does, at the cap and in quiescence, but it holds no goroutine.
type Kept struct {
	delivery Delivery // only whoever has the right to answer changes it
	stop     func() bool
	refusal  atomic.Error // of its reply, which the caller got instead

	mu       sync.Mutex
	answered bool // by the program
}

var errAnswered = fmt.Errorf("%w: the call has been answered already: call Reply or Fail once", errs.ErrInvalid)

// Keep moves the duty to answer from a cancellable handler's return to the result. If
// the call's context ends first, the call fails with that.
func (d *Delivery) Keep() (*Kept, error) {
	e := d.flow.endpoint
	if !d.handler.Concurrent && !e.takeShare(d.flow, 0) {
		d.refused = true
		return nil, d.flow.errBusy()
	}
	e.d.beginKept(d.handler, d.flow)
	if err := d.callerLeft(); err != nil {
		e.d.endKept(d.handler, d.flow)
		d.refused = true
		return nil, err
	}
	k := &Kept{delivery: *d}
	k.delivery.more, k.delivery.release, k.delivery.began = false, nil, 0
	d.call, d.ends, d.kept = nil, nil, k

	k.stop = context.AfterFunc(d.Context, func() {
		k.end(func(d *Delivery) { d.sendFailure(d.finish(context.Cause(d.Context))) })
	})
	return k, nil
}

// take takes the right to answer. Once the context has ended, that right is with the
// function that Keep has left there, and take returns the cause.
func (k *Kept) take() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch ctx := k.delivery.Context; {
	case k.answered:
		return errAnswered
	case ctx.Err() != nil || !k.stop():
		return context.Cause(ctx)
	}
	k.answered = true
	return nil
}

// end has answer send the answer. The caller gets one even if that does not return, as when
// an interceptor calls Goexit.
func (k *Kept) end(answer func(*Delivery)) {
	d, returned := &k.delivery, false
	defer func() {
		if !returned {
			d.sendFailure(fmt.Errorf("%w: the goroutine that was answering has panicked or called runtime.Goexit", errs.ErrPanic))
		}
		d.flow.endpoint.d.endKept(d.handler, d.flow)
	}()
	answer(d)
	returned = true
}

// Reply is Delivery.Reply. If the reply is refused, the call fails with the same error.
func (k *Kept) Reply(header, payload []byte) error {
	if err := k.take(); err != nil {
		return errs.NotSent(err)
	}
	var err error
	k.end(func(d *Delivery) {
		if err = d.Reply(header, payload); err != nil {
			d.fail(err)
		}
	})
	if err != nil {
		err = errs.NotSent(err)
		k.refusal.Store(err)
	}
	return err
}

// Fail answers the call with an error.
func (k *Kept) Fail(failure error) error {
	_ = errors.Is(failure, errs.ErrPanic) // a nil pointer in it panics here, before the call is taken
	if err := k.take(); err != nil {
		if !errors.Is(err, errAnswered) {
			k.delivery.countLate(failure)
		}
		return errs.NotSent(err)
	}
	k.end(func(d *Delivery) { d.fail(failure) })
	return nil
}

// Drop fails the call if it is still open, since the program can no longer answer it.
func (k *Kept) Drop() {
	if k.take() == nil {
		go k.end(func(d *Delivery) { // interceptors must not hold up the process's other cleanups
			d.fail(fmt.Errorf("its reply was %w: call Reply or Fail on every Replier", errs.ErrDropped))
		})
	}
}

// returned follows the handler's return. An error that comes after the handler's own
// answer has no caller to go to, unless it is Reply's, which the caller has got.
func (k *Kept) returned(err error) {
	if err == nil || !errors.Is(k.Fail(err), errAnswered) {
		return
	}
	if !errors.Is(err, k.refusal.Load()) {
		k.delivery.reportHere(err)
	}
}
