// Package errs holds the errors that programs can act on. It is the lowest
// package, so that every layer can return them; package gex gives them their
// public names and documents them.
package errs

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// Causes.
var (
	ErrInvalid        = errors.New("invalid argument")
	ErrConfig         = errors.New("bad setting")
	ErrMismatch       = errors.New("ranks disagree")
	ErrAuth           = errors.New("authentication failed")
	ErrCorrupt        = errors.New("corrupt frame")
	ErrNotJoined      = errors.New("the runtime has not joined its job: call Join first")
	ErrClosed         = errors.New("the runtime is closed")
	ErrUnknownRank    = errors.New("unknown rank")
	ErrNoHandler      = errors.New("no such handler")
	ErrTooLarge       = errors.New("payload too large")
	ErrNoCredit       = errors.New("no credit")
	ErrOverflow       = errors.New("overflow buffers are full")
	ErrBusy           = errors.New("too many concurrent handlers")
	ErrWouldDeadlock  = errors.New("this call would deadlock")
	ErrDeparted       = errors.New("left the job")
	ErrAborted        = errors.New("aborted")
	ErrPanic          = errors.New("panic")
	ErrSilent         = errors.New("silent")
	ErrExpelled       = errors.New("it has declared this rank dead")
	ErrNoMajority     = errors.New("no majority")
	ErrTeamBroken     = errors.New("the team is broken")
	ErrOutOfRange     = errors.New("out of range")
	ErrStaleReference = errors.New("stale or forged reference")
	ErrReadOnly       = errors.New("read-only segment")
	ErrMisaligned     = errors.New("misaligned")
	ErrNotMapped      = errors.New("the segment is not mapped")
	ErrDropped        = errors.New("dropped by the program")
	ErrNoMemory       = errors.New("the system refused memory")
)

// ErrFinished is the cause with which a rank that has closed or left in good order is down.
var ErrFinished = fmt.Errorf("it has closed and %w", ErrDeparted)

// Failed names the program's call in an error, if there is one, and any shortage
// that caused it.
func Failed(call string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("gex: %s: %w", call, NameShortage(err))
}

// CannotWait is the error of a call that would wait where waiting is forbidden.
func CannotWait(call string) error {
	return fmt.Errorf("%s: %w: a plain handler, a callback or Do must not wait; register the handler with gex.Concurrent(), or make the call in Runtime.Go", call, ErrWouldDeadlock)
}

// Panicked describes, in a deferred call, why the program's code did not return:
// a panic with the value that recover gave, or else runtime.Goexit.
func Panicked[V comparable](recovered V) error {
	var none V
	if recovered == none {
		return fmt.Errorf("%w: runtime.Goexit was called\n%s", ErrPanic, debug.Stack())
	}
	return fmt.Errorf("%w: %v\n%s", ErrPanic, recovered, debug.Stack())
}

// TooLarge is the error of a payload beyond the limit.
func TooLarge(what string, size, limit int) error {
	return fmt.Errorf("%w: %s has %d bytes and the limit is %d: split it, or raise Limits.MaxPayload", ErrTooLarge, what, size, limit)
}

// Reworded returns an error that matches err, and has another text.
func Reworded(err error, text string) error { return &reworded{text, []error{err}} }

type reworded struct {
	text   string
	causes []error
}

func (e *reworded) Error() string   { return e.text }
func (e *reworded) Unwrap() []error { return e.causes }
