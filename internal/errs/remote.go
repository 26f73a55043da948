package errs

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
)

// RemoteError is the error with which a handler failed.
type RemoteError struct {
	Rank    int
	Handler string
	Err     error
}

func (e *RemoteError) Error() string {
	return fmt.Sprintf("handler %q on rank %d: %v", e.Handler, e.Rank, e.Err)
}

// Unwrap returns the handler's error.
func (e *RemoteError) Unwrap() error { return e.Err }

// travelling lists the causes that survive the wire, by bit. The two fates are
// left out: those of a handler's own sends say nothing of the message it handled.
// So are ErrExpelled and ErrHostLimit, which are about the rank that holds them.
var travelling = [...]error{
	context.Canceled, context.DeadlineExceeded, ErrPanic, ErrInvalid, ErrConfig, ErrMismatch, ErrAuth,
	ErrCorrupt, ErrClosed, ErrUnknownRank, ErrNoHandler, ErrTooLarge, ErrNoCredit, ErrOverflow, ErrBusy,
	ErrWouldDeadlock, ErrDeparted, ErrAborted, ErrOutOfRange, ErrStaleReference, ErrReadOnly, ErrMisaligned,
	ErrSilent, ErrNoMemory, ErrNotJoined, ErrNotMapped, ErrNoMajority, ErrTeamBroken, ErrDropped, ErrFinished,
}

// maxText bounds the text of an error on the wire.
const maxText = 8 << 10

// Append encodes err's text and the causes it matches.
func Append(b []byte, err error) []byte {
	text := fmt.Sprint(err) // unlike err.Error(), survives a nil pointer in err
	if len(text) > maxText {
		text = strings.ToValidUTF8(text[:maxText], "") + "..."
	}
	return append(binary.LittleEndian.AppendUint32(b, uint32(matching(travelling[:], err))), text...)
}

// Decode returns the error that Append encoded.
func Decode(b []byte) error { return decode(b, nil) }

func decode(b []byte, causes []error) error {
	if len(b) < 4 {
		return cutShort(b)
	}
	return &reworded{string(b[4:]), append(causes, chosen(travelling[:], uint64(binary.LittleEndian.Uint32(b)))...)}
}

func cutShort(b []byte) error { return fmt.Errorf("%w: an error of %d bytes", ErrCorrupt, len(b)) }

// matching returns a bit for each of the causes that err matches.
func matching(causes []error, err error) (set uint64) {
	for bit, cause := range causes {
		if errors.Is(err, cause) {
			set |= 1 << bit
		}
	}
	return set
}

// chosen is the inverse of matching. It ignores bits beyond the causes.
func chosen(causes []error, set uint64) (in []error) {
	for bit, cause := range causes {
		if set&(1<<bit) != 0 {
			in = append(in, cause)
		}
	}
	return in
}
