// Package wire is the format of the bytes on a link; docs/wire.md draws it.
//
// A link carries records, each a Head and a body padded to eight bytes. A bulk
// record is followed by raw bytes, padded likewise. Numbers are little-endian.
package wire

import "encoding/binary"

// Sizes, in bytes.
const (
	HeadSize = 8
	// MaxRecord bounds a record with its head.
	MaxRecord = 64 << 10
	// MaxControl bounds the body of a record that is not a message.
	MaxControl = 16 << 10
	// MaxFrame bounds the records under one seal.
	MaxFrame = 2*MaxRecord - SealSize - HeadSize
	// MaxFragment bounds the raw bytes behind one bulk record.
	MaxFragment = 1 << 20
)

// Kind says what a record is.
type Kind uint8

// The kinds of the engine. Those up to Drop keep the order of their pair.
const (
	Message   Kind = iota + 1 // [id] header payload
	Open                      // [id] header size: a large message begins
	Part                      // bulk: the next bytes of the open message
	Drop                      // the open message was cancelled
	Credit                    // amount
	Grant                     // number: that oversize message may come
	Ack                       // ids of messages that were handled
	Reply                     // id data
	ReplyPart                 // bulk: id size offset
	Failure                   // id error; id 0 if nobody waits
	Seal                      // length checksum of the records that follow
	Switch                    // the stream goes on over the replacement link
	Bye                       // the error that is the reason, if there is one
)

// Each layer above the engine numbers its kinds from its own base.
const (
	MemoryKinds     Kind = 16
	CollectiveKinds Kind = 32
	MemberKinds     Kind = 48
	Kinds                = 64
)

// Flags modify a record.
type Flags uint8

const (
	// Bulk means that the body starts with BulkSize bytes that describe raw bytes to follow.
	Bulk Flags = 1 << iota
	// Quiet means that the record matters only to a goroutine that waits for it, and does
	// not wake a rank where none does.
	Quiet
	// Counted means that the record counts as a message in quiescence.
	Counted
	// Tracked means that the message starts with an id, and wants an answer.
	Tracked
	// Awaited means that a goroutine waits for that answer, so it may be Quiet.
	Awaited
	// Long means that the payload is a reference to the real one, in a segment.
	Long
	// Hold means, on Credit, that ordinary sends may not use it yet.
	Hold
)

// Head is the first word of a record: kind, flags, source endpoint, a 16-bit
// tag (the handler of a message; free for other kinds) and the body's length.
type Head uint64

// NewHead returns a head with no endpoint, tag or length.
func NewHead(k Kind, f Flags) Head { return Head(k) | Head(f)<<8 }

// ReadHead decodes the head at the start of b.
func ReadHead(b []byte) Head { return Head(binary.LittleEndian.Uint64(b)) }

// Split returns the head and the body of the whole record at an offset of b.
func Split(b []byte, at int) (Head, []byte) {
	h := ReadHead(b[at : at+HeadSize : at+HeadSize])
	end := at + HeadSize + h.Len()
	return h, b[at+HeadSize : end : end]
}

// Put encodes h at the start of b.
func (h Head) Put(b []byte) { binary.LittleEndian.PutUint64(b, uint64(h)) }

// Kind returns the record's kind.
func (h Head) Kind() Kind { return Kind(h) }

// Flags returns the record's flags.
func (h Head) Flags() Flags { return Flags(h >> 8) }

// Has says whether any of the flags is set.
func (h Head) Has(f Flags) bool { return h.Flags()&f != 0 }

// Source returns the sender's endpoint.
func (h Head) Source() int { return int(uint8(h >> 16)) }

// Tag returns the tag.
func (h Head) Tag() int { return int(uint16(h >> 24)) }

// Len returns the length of the body.
func (h Head) Len() int { return int(h >> 40) }

// Size returns the length of the whole record, padding included.
func (h Head) Size() int { return HeadSize + Pad(h.Len()) }

// With returns h with the flags set.
func (h Head) With(f Flags) Head { return h | Head(f)<<8 }

// As returns h with another kind and flags, and no length.
func (h Head) As(k Kind, f Flags) Head { return h&0xFFFFFF0000 | NewHead(k, f) }

// Route returns h, which has neither yet, with a source endpoint and a tag.
func (h Head) Route(source, tag int) Head { return h | Head(uint8(source))<<16 | Head(uint16(tag))<<24 }

// WithLen returns h with the body's length.
func (h Head) WithLen(n int) Head { return h&(1<<40-1) | Head(n)<<40 }

// Pad rounds n up to the alignment of records.
func Pad(n int) int { return (n + 7) &^ 7 }

// Word decodes the i-th 64-bit number of b.
func Word(b []byte, i int) uint64 { return binary.LittleEndian.Uint64(b[8*i:]) }

// AppendWords appends 64-bit numbers to b.
func AppendWords(b []byte, words ...uint64) []byte {
	for _, w := range words {
		b = binary.LittleEndian.AppendUint64(b, w)
	}
	return b
}

// AppendPadding pads b to the alignment of records.
func AppendPadding(b []byte) []byte {
	var zeros [7]byte
	return append(b, zeros[:Pad(len(b))-len(b)]...)
}

// MessageOverhead is the credit that a message takes beyond its bytes, so that
// a window also bounds the number of messages.
const MessageOverhead = 128

// LargeCost returns the credit taken by a fragmented message.
func LargeCost(size, window int) int64 { return int64(min(size, window) + MessageOverhead) }
