// Package wire is the format of the bytes on a link; docs/wire.md draws it.
//
// A link carries records, each a Head and a body padded to eight bytes. A bulk
// record is followed by raw bytes, padded likewise. Numbers are little-endian.
package wire

import (
	"encoding/binary"
	"unsafe"
)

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

// The kinds of the core. Those up to Unbind keep the order of their pair, and
// their tag is the number of a route.
const (
	Message   Kind = iota + 1 // prefix header payload
	Open                      // prefix header size: a large message begins
	Part                      // bulk: the next bytes of the open message
	Drop                      // the open message was cancelled
	Bind                      // pair handler: the tag names this route from now on
	Unbind                    // last: the tag is free again, and if last is 1 the pair ends
	Credit                    // pair total hold
	Grant                     // pair number: that oversize message may come
	Ack                       // id: that message was handled
	Reply                     // id data
	ReplyPart                 // bulk: id size offset
	Failure                   // id handler error; id is 0 if nobody waits
	Lookup                    // number name: does the receiver serve this handler?
	Serves                    // number handler: the answer, or with number 0 a change
	Seal                      // length checksum of the records that follow
	Switch                    // the stream goes on over the replacement link
	Bye                       // the error that is the reason, if there is one
	Receipt                   // bytes: so many of this link's have come; also the heartbeat
	Cancel                    // id: the caller has left that call; the tag says why
	Dismiss                   // the member is leaving, so its client is to finish and go
)

// Each layer above the core numbers its kinds from its own base.
const (
	MemoryKinds     Kind = 64
	CollectiveKinds Kind = 96
	MemberKinds     Kind = 128
	StatusKinds     Kind = 160
	StreamKinds     Kind = 192
	Kinds                = 256
)

// ReceiptWanted is the bit in a Receipt's tag that asks for one in return.
const ReceiptWanted = 1

// Flags modify a record. There is room for twelve.
type Flags uint16

const (
	// Bulk means that the body starts with BulkSize bytes that describe raw bytes to follow.
	Bulk Flags = 1 << iota
	// Quiet means that the record matters only to a goroutine that waits for it, and does
	// not wake a rank where none does.
	Quiet
	// Counted means that the record counts as a message in quiescence.
	Counted
	// Optional means that a receiver that does not know the record's kind skips it.
	Optional
	// HasID means that the body starts with the id of an operation. A message that has
	// one wants an answer.
	HasID
	// Awaited means that a goroutine waits for that answer, so it may be Quiet.
	Awaited
	// HasTimeout means that the message says how long its caller will wait.
	HasTimeout
	// HasMetadata means that the message has metadata ahead of its header.
	HasMetadata
	// Long means that the payload is a reference to the real one, in a segment.
	Long
)

// Head is the first word of a record. From its lowest bit it holds the kind, the
// flags, a tag whose meaning depends on the kind, and the body's length.
type Head uint64

const (
	flagsShift, tagShift, lenShift = 8, 20, 44
	// Tags is the number of tags.
	Tags = 1 << (lenShift - tagShift)
)

// NewHead returns a head with no tag or length.
func NewHead(k Kind, f Flags) Head { return Head(k).With(f) }

// ReadHead decodes the head at the start of b.
func ReadHead(b []byte) Head { return Head(binary.LittleEndian.Uint64(b)) }

// HeadAt decodes the head at an offset of b. The caller has made sure that it lies within b.
func HeadAt(b []byte, offset int) Head {
	return *(*Head)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), offset))
}

// Split returns the head and the body of the whole record at the start of b. The
// body's capacity is its length.
func Split(b []byte) (Head, []byte) {
	h := ReadHead(b)
	end := HeadSize + h.Len()
	return h, b[HeadSize:end:end]
}

// Put encodes h at the start of b.
func (h Head) Put(b []byte) { binary.LittleEndian.PutUint64(b, uint64(h)) }

// Kind returns the record's kind.
func (h Head) Kind() Kind { return Kind(h) }

// Flags returns the record's flags.
func (h Head) Flags() Flags { return Flags(h & (1<<tagShift - 1) >> flagsShift) }

// Has says whether any of the flags is set.
func (h Head) Has(f Flags) bool { return h&(Head(f)<<flagsShift) != 0 }

// Form returns the kind and the flags together.
func (h Head) Form() uint32 { return uint32(h) & (1<<tagShift - 1) }

// Tag returns the tag.
func (h Head) Tag() int { return int(h >> tagShift & (Tags - 1)) }

// Len returns the length of the body.
func (h Head) Len() int { return int(h >> lenShift) }

// Size returns the length of the whole record, padding included.
func (h Head) Size() int { return int(h>>lenShift+HeadSize+7) &^ 7 }

// With returns h with the flags set.
func (h Head) With(f Flags) Head { return h | Head(f)<<flagsShift }

// As returns a head with h's tag, another kind and flags, and no length.
func (h Head) As(k Kind, f Flags) Head { return NewHead(k, f).WithTag(h.Tag()) }

// WithTag returns h, which has no tag yet, with one below Tags.
func (h Head) WithTag(tag int) Head { return h | Head(tag)<<tagShift }

// WithLen returns h with the body's length.
func (h Head) WithLen(n int) Head { return h&(1<<lenShift-1) | Head(n)<<lenShift }

// Grow returns h with n added to the body's length.
func (h Head) Grow(n int) Head { return h + Head(n)<<lenShift }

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

// AppendText appends a text of under 64 KiB, behind its length.
func AppendText(b []byte, text string) []byte {
	return append(binary.LittleEndian.AppendUint16(b, uint16(len(text))), text...)
}

// CutText decodes the text at the start of b. It returns false if b is too short.
func CutText(b []byte) (text string, rest []byte, ok bool) {
	if len(b) < 2 {
		return "", nil, false
	}
	end := 2 + int(binary.LittleEndian.Uint16(b))
	if end > len(b) {
		return "", nil, false
	}
	return string(b[2:end]), b[end:], true
}
