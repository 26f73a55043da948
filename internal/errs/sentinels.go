package errs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const maxSentinels = 64

// Sentinels are a program's own errors that survive the wire, by bit. Both ends
// must have the same Texts, in that order.
type Sentinels []error

// NewSentinels checks the errors and puts them in the order of their texts.
func NewSentinels(list []error) (Sentinels, error) {
	var s Sentinels
	for _, err := range list {
		if err == nil {
			return nil, fmt.Errorf("%w: a sentinel is nil", ErrInvalid)
		}
		at, found := slices.BinarySearchFunc(s, err, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
		switch {
		case errors.Is(err, ErrNotSent), errors.Is(err, ErrOutcomeUnknown):
			return nil, fmt.Errorf("%w: the sentinel %q would misstate the fate of the caller's message: leave it out", ErrInvalid, err.Error())
		case !found:
			s = slices.Insert(s, at, err)
		case !errors.Is(err, s[at]):
			return nil, fmt.Errorf("%w: two sentinels have the text %q, by which ranks know them: reword one", ErrInvalid, err.Error())
		}
	}
	if len(s) > maxSentinels {
		return nil, fmt.Errorf("%w: it has %d sentinels and the limit is %d: put a status code in the reply", ErrInvalid, len(s), maxSentinels)
	}
	return s, nil
}

// Texts returns what identifies the sentinels to other ranks.
func (s Sentinels) Texts() []string {
	texts := make([]string, len(s))
	for i, err := range s {
		texts[i] = err.Error()
	}
	return texts
}

// Append encodes the sentinels that err matches, and then err.
func (s Sentinels) Append(b []byte, err error) []byte {
	return Append(binary.LittleEndian.AppendUint64(b, matching(s, err)), err)
}

// Decode returns the error that Append encoded.
func (s Sentinels) Decode(b []byte) error {
	if len(b) < 8 {
		return cutShort(b)
	}
	return decode(b[8:], chosen(s, binary.LittleEndian.Uint64(b)))
}
