package member

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/errs"
)

// A record starts with its kind.
const (
	pingRecord     = iota
	newsRecord     // rank, fate, cause
	readyRecord    // team, round
	decisionRecord // team, round, votes that were lacking, bitmap of survivors
)

const (
	newsSize     = 1 + 4 + 1
	readySize    = 1 + 8 + 4
	decisionSize = readySize + 4
)

var le = binary.LittleEndian

func encodeNews(rank int, fate Fate, err error) []byte {
	return peer.AppendCause(append(le.AppendUint32([]byte{newsRecord}, uint32(rank)), byte(fate)), err)
}

func (id agreementID) encode(kind byte) []byte {
	return le.AppendUint32(le.AppendUint64([]byte{kind}, id.team), id.round)
}

func decodeID(record []byte) agreementID {
	return agreementID{le.Uint64(record[1:]), le.Uint32(record[9:])}
}

// Receive takes a record that another Member sent. It does not keep the slice.
// An error is the cause with which the network must fail the sender.
func (m *Member) Receive(from int, record []byte) error {
	var work func()
	is := func(kind byte, size int) bool { return len(record) >= size && record[0] == kind }
	switch {
	case is(pingRecord, 1):
		return nil
	case is(newsRecord, newsSize):
		rank, fate, err := le.Uint32(record[1:]), Fate(record[5]), peer.DecodeCause(record[newsSize:])
		if int(rank) == m.rank { // Fail at once, or the hang-up that follows would be taken for the cause.
			return fmt.Errorf("%w: %s", errs.ErrExpelled, err.Error())
		}
		if uint64(rank) < uint64(m.size) && fate >= Exited && fate <= Rejected {
			work = func() { m.receiveNews(int(rank), fate, err) }
		}
	case is(readyRecord, readySize):
		id := decodeID(record)
		work = func() { m.ready(from, id) }
	case is(decisionRecord, decisionSize):
		decision := bytes.Clone(record)
		work = func() { m.adopt(from, decision) }
	}
	if work == nil {
		return fmt.Errorf("%w: a malformed membership record of %d bytes", errs.ErrCorrupt, len(record))
	}
	m.post(func() {
		if !m.isDown(from) { // Records from a rank that is down are ignored.
			work()
		}
	})
	return nil
}
