package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
)

// A purpose is what a connection is dialled for.
type purpose uint8

const (
	forLink purpose = iota
	forLane
	forUpgrade
	forProbe
	forCheck
	forService
)

type request struct {
	purpose purpose
	to      int
	lane    int
	service string
}

// A hello is what each end says in the handshake; a listener's has no request.
type hello struct {
	request
	job      [16]byte
	from     int
	settings string
}

type helloHeader struct {
	Job           [16]byte
	From, To      uint32
	Purpose, Lane uint8
}

func (m *Mesh) hello(r request) []byte {
	header := helloHeader{m.config.Job, uint32(m.config.Rank), uint32(r.to), uint8(r.purpose), uint8(r.lane)}
	b, _ := binary.Append(nil, binary.LittleEndian, header) // never fails
	return append(b, r.service+"\x00"+m.settings...)
}

func parseHello(b []byte) (hello, error) {
	var h helloHeader
	n, err := binary.Decode(b, binary.LittleEndian, &h)
	service, settings, ok := strings.Cut(string(b[n:]), "\x00")
	if err != nil || !ok || purpose(h.Purpose) > forService {
		return hello{}, fmt.Errorf("%w: malformed hello", errs.ErrCorrupt)
	}
	return hello{request{purpose(h.Purpose), int(h.To), int(h.Lane), service}, h.Job, int(h.From), settings}, nil
}

func (m *Mesh) compareSettings(h hello) error {
	if h.settings == m.settings {
		return nil
	}
	return fmt.Errorf("%w: rank %d has the settings %q, but rank %d has %q; make them the same",
		errs.ErrMismatch, m.config.Rank, m.settings, h.from, h.settings)
}

// After the handshake the two ends take turns with notes: a code, a length and
// a text. Nothing is read beyond a note, since the link's own bytes follow.
const (
	noteOK      = iota
	noteFailed  // the text says why
	noteRefused // the dialler has been declared dead
	noteSurplus // another connection has done this one's work
)

const maxNoteText = 1024

var errSurplus = errors.New("another connection came first")

// A peerFailure is a step that failed on the other rank. The connection is
// still in good order.
type peerFailure string

func (f peerFailure) Error() string { return string(f) }

// tell sends the outcome of a step.
func tell(conn net.Conn, outcome error) error {
	code, text := byte(noteOK), ""
	switch {
	case errors.Is(outcome, ErrRefused):
		code = noteRefused
	case errors.Is(outcome, errSurplus):
		code = noteSurplus
	case outcome != nil:
		code, text = noteFailed, outcome.Error()
		text = text[:min(len(text), maxNoteText)]
	}
	note := binary.LittleEndian.AppendUint16([]byte{code}, uint16(len(text)))
	_, err := conn.Write(append(note, text...))
	return err
}

// hear returns the outcome that the other end told, or else the reason why it
// could not be read.
func hear(conn io.Reader) (outcome, err error) {
	var head [3]byte
	if _, err := io.ReadFull(conn, head[:]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint16(head[1:])
	if head[0] > noteSurplus || size > maxNoteText {
		return nil, fmt.Errorf("%w: malformed note during set-up", errs.ErrCorrupt)
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(conn, text); err != nil {
		return nil, err
	}
	return [...]error{noteFailed: peerFailure(text), noteRefused: ErrRefused, noteSurplus: errSurplus}[head[0]], nil
}

// expectOK is hear for steps at which any other outcome ends the connection.
func expectOK(conn net.Conn) error {
	outcome, err := hear(conn)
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
