package collective

import (
	"encoding/binary"
	"fmt"

	"github.com/activemsg/activemsg/internal/errs"
)

// A record is a header and a body, little-endian:
//
//	0      1       2      4        8      16     24
//	| kind | round | flag | number | team | word | body
//
// number is the low half of the collective's number in its team.
const (
	headerSize = 24
	// maxBody is the most data that piggybacks on the opening exchange, and the
	// largest transfer that is sent before its receiver has asked for it.
	maxBody = 4096
	// MaxRecord is the size of the largest record.
	MaxRecord = headerSize + maxBody
)

type kind uint8

const (
	kindOpening kind = iota + 1 // word: the call's signature; flag: some ranks disagree; body: a summary
	kindExplain                 // the same exchange again; body: the calls in words
	kindData                    // word: which transfer between the two; body: its data
	kindReady                   // word: the same; body: the ticket to push it with, and its length
	kindWake                    // look in the mailbox

	// The kinds from here on go to a rank that may not be waiting, so they are never Quiet.

	kindAsk    // has the receiver entered this collective?
	kindAnswer // flag: a presence
	kindBroken // see broken.go
)

// A header is a whole record, of at least headerSize bytes.
type header []byte

func (h header) kind() kind   { return kind(h[0]) }
func (h header) round() int   { return int(h[1]) }
func (h header) flag() uint8  { return h[2] }
func (h header) team() uint64 { return binary.LittleEndian.Uint64(h[8:]) }
func (h header) word() uint64 { return binary.LittleEndian.Uint64(h[16:]) }
func (h header) body() []byte { return h[headerSize:] }

// number returns the collective's number, given one that is close to it.
func (h header) number(near uint64) uint64 {
	return near + uint64(int32(binary.LittleEndian.Uint32(h[4:])-uint32(near)))
}

// startRecord overwrites buf with a header, to which a body may be appended.
func startRecord(buf []byte, k kind, flag uint8, team, number, word uint64) header {
	buf = binary.LittleEndian.AppendUint64(buf[:0], uint64(k)|uint64(flag)<<16|number<<32)
	buf = binary.LittleEndian.AppendUint64(buf, team)
	return binary.LittleEndian.AppendUint64(buf, word)
}

func corrupt(what string) error { return fmt.Errorf("%w: collectives: %s", errs.ErrCorrupt, what) }

// receive takes a record from a job rank.
func (t *Team) receive(from int, h header) error {
	if h.kind() == kindOpening || h.kind() == kindExplain {
		return t.receiveSummary(from, h)
	}
	peer, ok := t.RankOf(from)
	if !ok {
		return corrupt("a record for a team that its sender is not in")
	}
	switch h.kind() {
	case kindData, kindReady:
		return t.queueTransferRecord(peer, h)
	case kindWake:
		t.port.Wake()
		return nil
	case kindAsk:
		t.node.answer(from, h, t, nil)
		return nil
	case kindAnswer:
		return t.receiveAnswer(peer, h)
	case kindBroken:
		return t.receiveBroken(peer, h)
	}
	return corrupt("a record of unknown kind")
}
