package errs

import (
	"errors"
	"fmt"
)

// The fate of a message whose send failed.
var (
	ErrNotSent        = errors.New("not sent")
	ErrOutcomeUnknown = errors.New("outcome unknown")
)

// NotSent marks cause as having kept a message from its handler.
func NotSent(cause error) error { return &notSent{cause} }

type notSent struct{ cause error }

func (e *notSent) Error() string   { return fmt.Sprintf("%v: %v", ErrNotSent, e.cause) }
func (e *notSent) Unwrap() []error { return []error{ErrNotSent, e.cause} }

// PartlySent turns the error of one message into that of an operation which has sent
// others. ErrNotSent would invite a retry that handles those twice.
func PartlySent(err error) error {
	if e, is := errors.AsType[*notSent](err); is {
		return &reworded{err.Error() + "; other items were sent", []error{ErrOutcomeUnknown, e.cause}}
	}
	return err
}

// OutcomeUnknown marks cause as leaving open whether a message was handled.
func OutcomeUnknown(cause error) error { return fmt.Errorf("%w: %w", ErrOutcomeUnknown, cause) }

// WithoutFate returns an error that matches what err does, but for the two fates. It is for
// a failure that becomes the cause of another, whose fate is its own.
func WithoutFate(err error) error { return fateless{err} }

type fateless struct{ err error }

func (f fateless) Error() string { return f.err.Error() }
func (f fateless) Is(target error) bool {
	return target != ErrNotSent && target != ErrOutcomeUnknown && errors.Is(f.err, target)
}

// Unwrap returns only what errors.As is asked for.
func (f fateless) Unwrap() error {
	if down, is := errors.AsType[*PeerError](f.err); is {
		return down
	}
	return nil
}
