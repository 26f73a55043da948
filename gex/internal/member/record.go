package member

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
)

// A record starts with its kind.
const (
	pingRecord     = iota // it only has the sender dial
	newsRecord            // rank, fate, cause
	readyRecord           // team, round, whether the sender has doubts
	decisionRecord        // team, round, votes that were lacking, bitmap of survivors
	askRecord             // rank: can the receiver reach it?
	findingRecord         // rank, finding
	viewRecord            // a viewMessage, as JSON
	dropRecord            // team, round, bitmap of the members to give up
)

const (
	rankSize     = 1 + 4 + 8 // a rank travels with its incarnation
	idSize       = 1 + 8 + 4
	decisionSize = idSize + 4
)

var le = binary.LittleEndian

func (m *Machine) encodeRank(kind byte, rank int) []byte {
	return le.AppendUint64(le.AppendUint32([]byte{kind}, uint32(rank)), m.incarnationOf(rank))
}

func (m *Machine) encodeNews(rank int, fate Fate, err error) []byte {
	return peer.AppendCause(append(m.encodeRank(newsRecord, rank), byte(fate)), err)
}

func (id agreementID) encode(kind byte) []byte {
	return le.AppendUint32(le.AppendUint64([]byte{kind}, id.team), id.round)
}

func (m *Machine) encodeReady(a *agreement) []byte {
	record := append(a.id.encode(readyRecord), 0)
	if m.doubts(a.members) {
		record[idSize] = 1
	}
	return record
}

func decodeID(record []byte) agreementID {
	return agreementID{le.Uint64(record[1:]), le.Uint32(record[9:])}
}

func votesLacking(decision []byte) uint32 { return le.Uint32(decision[idSize:]) }

// Parse returns the event of a record that another Machine sent, or nil if it is none. It
// reads nothing that changes, so any goroutine may call it, and it does not keep the slice.
// An error is the cause with which the network must fail the sender.
func (m *Machine) Parse(from int, record []byte) (event func(), err error) {
	var work func()
	is := func(kind byte, size int) bool { return len(record) >= size && record[0] == kind }
	rank, incarnation, size := -1, uint64(0), directory.MaxOpenRanks
	if m.open == nil {
		size = m.size
	}
	if len(record) >= rankSize && uint64(le.Uint32(record[1:])) < uint64(size) {
		rank, incarnation = int(le.Uint32(record[1:])), le.Uint64(record[5:])
	}
	self := rank == m.rank && incarnation == m.incarnation
	about := func(f func()) func() { return func() { m.hearAbout(from, rank, incarnation, f) } }
	switch {
	case is(pingRecord, 1) && m.open == nil:
		return nil, nil
	case is(pingRecord, 1):
		work = func() {} // A newcomer may be waiting for the link.
	case is(newsRecord, rankSize+1) && rank >= 0:
		fate, err := Fate(record[rankSize]), peer.DecodeCause(record[rankSize+1:])
		if self { // Fail at once, or the hang-up that follows would be taken for the cause.
			return nil, fmt.Errorf("%w: %s", errs.ErrExpelled, err.Error())
		}
		if fate >= Exited && fate <= Vanished {
			work = about(func() { m.receiveNews(rank, fate, err) })
		}
	case is(askRecord, rankSize) && rank >= 0 && !self:
		work = about(func() { m.testify(from, rank) })
	case is(findingRecord, rankSize+1) && rank >= 0:
		finding := Finding(record[rankSize])
		work = about(func() { m.hear(from, rank, finding) })
	case is(readyRecord, idSize+1):
		id, doubts := decodeID(record), record[idSize] != 0
		work = func() { m.ready(from, id, doubts) }
	case is(dropRecord, idSize+1):
		id, bitmap := decodeID(record), bytes.Clone(record[idSize:])
		work = func() { m.receiveDrop(from, id, bitmap) }
	case is(decisionRecord, decisionSize):
		decision := bytes.Clone(record)
		work = func() { m.adopt(from, decision) }
	case is(viewRecord, 1) && m.open != nil:
		if message, ok := decodeViewMessage(record); ok {
			work = func() { m.receiveView(from, message) }
		}
	}
	if work == nil {
		return nil, fmt.Errorf("%w: a malformed membership record of %d bytes", errs.ErrCorrupt, len(record))
	}
	return func() {
		if !m.isDown(from) { // Records from a rank that is down are ignored.
			work()
			m.followUp()
		}
	}, nil
}

// About runs an event that concerns one incarnation of a rank, unless a view has dropped that.
func (m *Machine) About(rank int, incarnation uint64, event func()) {
	if incarnation != 0 && incarnation == m.incarnationOf(rank) {
		event()
	}
}

// hearAbout is About for a record. If the sender's view is ahead, the event waits for that.
func (m *Machine) hearAbout(from, rank int, incarnation uint64, event func()) {
	if m.open != nil && incarnation == m.open.view.Number+1 {
		m.inNextView(from, func() { m.About(rank, incarnation, event) })
	} else {
		m.About(rank, incarnation, event)
	}
}
