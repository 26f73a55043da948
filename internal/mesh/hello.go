package mesh

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/resume"
)

// A purpose is what a connection is dialled for. The numbers are on the wire.
type purpose uint8

const (
	forLink    purpose = iota // The connection becomes the pair's link, sets it up or resumes it.
	forLane                   // It becomes an extra TCP connection of that link.
	forUpgrade                // It replaces a socket by shared memory.
	forProbe                  // It finds out whether shared memory works.
	forCheck                  // It finds out whether the listener is alive.
	forService                // It is handed to a function given to Serve.
	forJoin                   // A process that is not a member asks to join, or to be a client.
)

func (p purpose) known() bool { return p <= forJoin }

// A request is what the dialler wants of a connection.
type request struct {
	purpose purpose
	// lane numbers the extra TCP connections from 1. It is 0 on all others.
	lane    int
	service string
	// position is the sender's in the stream that a TCP connection is to carry. In a
	// heartbeat that is sent out of band, Attempt is the heartbeat's number.
	position resume.Position
	// tcp rules the Unix socket out. It is not sent.
	tcp bool
}

// A process is one incarnation of a rank.
type process struct {
	rank        int
	incarnation uint64
}

func processOf(e *directory.Entry) process { return process{e.Rank, e.Incarnation} }

func (p process) String() string {
	return fmt.Sprintf("rank %d (incarnation %d)", p.rank, p.incarnation)
}

// A hello is what each end says in the handshake. The listener's repeats the
// purpose and lane of the dialler's.
type hello struct {
	request
	job      [16]byte
	from, to process
	features featureSet
	settings Settings
}

// helloHeader is the fixed start of a hello. The service's name follows, and
// then the settings, each as a key, a length and a value.
type helloHeader struct {
	Job                            [16]byte
	From, To                       int32
	FromIncarnation, ToIncarnation uint64
	Features                       featureSet
	Received, Attempt              uint64
	Purpose, Lane                  uint8
	ServiceLength                  uint16
}

// These are the keys of the settings. A number is never used for another one.
const (
	keyTransport uint16 = iota + 1
	keyChecksum
	keyLanes
	keyRingSize
	keyWindow
	keyBufferSize
	keyMaxPayload
	keyHeartbeat
)

func (h hello) encode() []byte {
	// Append cannot fail, since the header has a fixed size.
	b, _ := binary.Append(nil, binary.LittleEndian, helloHeader{
		Job: h.job, From: int32(h.from.rank), To: int32(h.to.rank),
		FromIncarnation: h.from.incarnation, ToIncarnation: h.to.incarnation,
		Features: h.features, Received: h.position.Received, Attempt: h.position.Attempt,
		Purpose: uint8(h.purpose), Lane: uint8(h.lane), ServiceLength: uint16(len(h.service)),
	})
	b = append(b, h.service...)
	s := h.settings
	b = appendValue(b, keyTransport, []byte(s.Transport))
	b = appendValue(b, keyChecksum, []byte(s.Checksum))
	b = appendNumber(b, keyLanes, s.Lanes)
	b = appendNumber(b, keyRingSize, s.RingSize)
	b = appendNumber(b, keyWindow, s.Window)
	b = appendNumber(b, keyBufferSize, s.BufferSize)
	b = appendNumber(b, keyMaxPayload, s.MaxPayload)
	return appendNumber(b, keyHeartbeat, s.Heartbeat)
}

func appendValue(b []byte, key uint16, value []byte) []byte {
	b = binary.LittleEndian.AppendUint16(b, key)
	b = binary.LittleEndian.AppendUint16(b, uint16(len(value)))
	return append(b, value...)
}

func appendNumber[T int | time.Duration](b []byte, key uint16, n T) []byte {
	return appendValue(b, key, binary.LittleEndian.AppendUint64(nil, uint64(n)))
}

// parseHello checks only the form of a hello. It accepts purposes, features and
// keys that this build does not know, since a later release may send them.
func parseHello(b []byte) (hello, error) {
	var header helloHeader
	n, err := binary.Decode(b, binary.LittleEndian, &header)
	end := n + int(header.ServiceLength)
	if err != nil || end > len(b) {
		return hello{}, fmt.Errorf("%w: a hello is cut short at %d bytes", errs.ErrCorrupt, len(b))
	}
	settings, err := parseSettings(b[end:])
	if err == nil && header.Attempt > resume.MaxAttempt {
		err = fmt.Errorf("attempt %d is beyond any", header.Attempt)
	}
	if err != nil {
		return hello{}, fmt.Errorf("%w: in a hello, %w", errs.ErrCorrupt, err)
	}
	return hello{
		request: request{
			purpose: purpose(header.Purpose), lane: int(header.Lane), service: string(b[n:end]),
			position: resume.Position{Attempt: header.Attempt, Received: header.Received},
		},
		job:      header.Job,
		from:     process{int(header.From), header.FromIncarnation},
		to:       process{int(header.To), header.ToIncarnation},
		features: header.Features,
		settings: settings,
	}, nil
}

func parseSettings(b []byte) (Settings, error) {
	var s Settings
	var seen [keyHeartbeat + 1]bool
	for len(b) > 0 {
		if len(b) < 4 || len(b)-4 < int(binary.LittleEndian.Uint16(b[2:])) {
			return s, fmt.Errorf("the last setting is cut short at %d bytes", len(b))
		}
		key, end := binary.LittleEndian.Uint16(b), 4+int(binary.LittleEndian.Uint16(b[2:]))
		value := b[4:end]
		b = b[end:]
		ok := true
		switch key {
		case keyTransport:
			s.Transport = string(value)
		case keyChecksum:
			s.Checksum = string(value)
		case keyLanes:
			s.Lanes, ok = parseNumber[int](value)
		case keyRingSize:
			s.RingSize, ok = parseNumber[int](value)
		case keyWindow:
			s.Window, ok = parseNumber[int](value)
		case keyBufferSize:
			s.BufferSize, ok = parseNumber[int](value)
		case keyMaxPayload:
			s.MaxPayload, ok = parseNumber[int](value)
		case keyHeartbeat:
			s.Heartbeat, ok = parseNumber[time.Duration](value)
		default:
			continue
		}
		if !ok || seen[key] {
			return s, fmt.Errorf("setting %d is malformed or repeated", key)
		}
		seen[key] = true
	}
	for key := keyTransport; key <= keyHeartbeat; key++ {
		if !seen[key] {
			return s, fmt.Errorf("setting %d is missing", key)
		}
	}
	return s, nil
}

// parseNumber returns false unless value is a 64-bit word that fits in T.
func parseNumber[T int | time.Duration](value []byte) (T, bool) {
	if len(value) != 8 {
		return 0, false
	}
	n := binary.LittleEndian.Uint64(value)
	return T(n), n <= math.MaxInt64 && uint64(T(n)) == n
}
