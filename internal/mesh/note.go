package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
)

// After the handshake, an end reports the outcome of each step in a note: a
// code, a length and a text. Nothing is read beyond a note, since the link's own
// bytes may follow. A code that this build does not know counts as noteFailed.
const (
	noteOK       = iota
	noteFailed   // The step failed, and the text says why.
	noteRefused  // The dialler has been declared dead.
	noteSurplus  // Another connection has done this one's work.
	noteMismatch // The two hellos cannot be reconciled, and the text says why.
	noteTooEarly // The listener has not heard of the dialler yet, which should try again.
	noteBusy     // The listener has no room for another client.
)

const maxNoteText = 1024

var (
	errRemote   = errors.New("a step failed on the other rank")
	errSurplus  = errors.New("another connection came first")
	errTooEarly = errors.New("the directory is not up to date yet")
)

// A remoteError is a failure that the other rank has described in a note. The
// connection is still in good order.
type remoteError struct {
	kind error
	text string
}

func (e remoteError) Error() string { return e.text }
func (e remoteError) Unwrap() error { return e.kind }

// sendNote reports the outcome of a step, which is nil for success.
func sendNote(conn io.Writer, outcome error) error {
	var code byte
	var text string
	switch {
	case outcome == nil:
		code = noteOK
	case errors.Is(outcome, errs.ErrExpelled):
		code = noteRefused
	case errors.Is(outcome, errSurplus):
		code = noteSurplus
	case errors.Is(outcome, errs.ErrMismatch):
		code, text = noteMismatch, outcome.Error()
	case errors.Is(outcome, errTooEarly):
		code, text = noteTooEarly, outcome.Error()
	case errors.Is(outcome, errs.ErrBusy):
		code, text = noteBusy, outcome.Error()
	default:
		code, text = noteFailed, outcome.Error()
	}
	text = text[:min(len(text), maxNoteText)]
	note := binary.LittleEndian.AppendUint16([]byte{code}, uint16(len(text)))
	_, err := conn.Write(append(note, text...))
	return err
}

// readNote returns the outcome that the other end sent, or else the reason why
// it could not be read.
func readNote(conn io.Reader) (outcome, err error) {
	var head [3]byte
	if _, err := io.ReadFull(conn, head[:]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint16(head[1:])
	if size > maxNoteText {
		return nil, fmt.Errorf("%w: malformed note during set-up", errs.ErrCorrupt)
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(conn, text); err != nil {
		return nil, err
	}
	switch head[0] {
	case noteOK:
		return nil, nil
	case noteRefused:
		return errs.ErrExpelled, nil
	case noteSurplus:
		return errSurplus, nil
	case noteMismatch:
		return remoteError{errs.ErrMismatch, string(text)}, nil
	case noteBusy:
		return remoteError{errs.ErrBusy, string(text)}, nil
	case noteTooEarly:
		return remoteError{errTooEarly, string(text)}, nil
	}
	return remoteError{errRemote, string(text)}, nil
}

// expectOK is readNote for steps at which any other outcome ends the connection.
func expectOK(conn net.Conn) error {
	outcome, err := readNote(conn)
	if err != nil {
		return err
	}
	return outcome
}

// during runs talk, whose reads and writes on conn fail once ctx has ended.
// In that case conn is of no further use.
func during(ctx context.Context, conn net.Conn, talk func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	err := talk()
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}
