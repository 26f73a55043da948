package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/activemsg/activemsg/internal/errs"
)

// A farewell is why a rank leaves early. It also names the ranks that the leaver
// has written to but never heard from. News of the leaving can reach those before
// their link is up, and they must still wait for the records on it.
type farewell struct {
	error
	unheard []byte // a bit for each rank, modulo its size; empty for none
}

// maxUnheard keeps a farewell within a control record.
const maxUnheard = 4 * kib

func (f *farewell) Unwrap() error { return f.error }

func (e *Engine) farewell(reason error) error {
	f := &farewell{error: reason}
	for rank, p := range e.peers {
		if rank != e.Rank && p.inTouch() && p.out.Heard.Load() == 0 {
			if f.unheard == nil {
				f.unheard = make([]byte, min((e.Size+7)/8, maxUnheard))
			}
			f.unheard[rank/8%len(f.unheard)] |= 1 << (rank % 8)
		}
	}
	return f
}

// OwesRecords says whether the peer that is down with cause may have records for
// rank on a link that rank does not know of yet.
func OwesRecords(cause error, rank int) bool {
	f, _ := errors.AsType[*farewell](cause)
	return f != nil && len(f.unheard) > 0 && f.unheard[rank/8%len(f.unheard)]&(1<<(rank%8)) != 0
}

// AppendCause encodes why a peer is down, for a goodbye or for news of it.
func AppendCause(b []byte, cause error) []byte {
	var unheard []byte
	if f, is := errors.AsType[*farewell](cause); is {
		unheard = f.unheard
	}
	return errs.Append(append(binary.LittleEndian.AppendUint16(b, uint16(len(unheard))), unheard...), cause)
}

// DecodeCause returns what AppendCause encoded. It does not keep b.
func DecodeCause(b []byte) error {
	if len(b) >= 2 {
		if n := int(binary.LittleEndian.Uint16(b)); n <= min(len(b)-2, maxUnheard) {
			return &farewell{errs.Decode(b[2+n:]), bytes.Clone(b[2:][:n])}
		}
	}
	return fmt.Errorf("%w: a malformed goodbye of %d bytes", errs.ErrCorrupt, len(b))
}

// hearBye returns the cause with which a peer that has said goodbye goes down.
func hearBye(body []byte) error {
	if len(body) == 0 {
		return errLeftCleanly
	}
	return DecodeCause(body)
}

var errLeftCleanly = fmt.Errorf("it has closed and %w", errs.ErrDeparted)

// LeftCleanly says whether err comes of a peer whose Close had quiesced.
func LeftCleanly(err error) bool { return errors.Is(err, errLeftCleanly) }
