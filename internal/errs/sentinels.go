package errs

import (
	"bytes"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
)

const maxSentinels = 64

// Sentinels are a program's own errors that survive the wire. Each travels as a
// digest of its text, so the two ends need not have the same list.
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
	count := len(b)
	b = append(b, 0)
	for _, sentinel := range s {
		if errors.Is(err, sentinel) {
			b = append(b, digest(sentinel)...)
			b[count]++
		}
	}
	return Append(b, err)
}

// Decode returns the error that Append encoded. It matches those of the
// sender's sentinels that s has too.
func (s Sentinels) Decode(b []byte) error {
	if len(b) == 0 || len(b) <= digestSize*int(b[0]) {
		return cutShort(b)
	}
	end := 1 + digestSize*int(b[0])
	var causes []error
	for sent := range slices.Chunk(b[1:end], digestSize) {
		if i := slices.IndexFunc(s, func(own error) bool { return bytes.Equal(digest(own), sent) }); i >= 0 {
			causes = append(causes, s[i])
		}
	}
	return decode(b[end:], causes)
}

const digestSize = 8

func digest(sentinel error) []byte {
	h := fnv.New64a()
	h.Write([]byte(sentinel.Error()))
	return h.Sum(nil)
}
