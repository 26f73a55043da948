package rma

import (
	"fmt"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/segment"
)

// The first byte of an offer.
const (
	granted = iota // the whole segment's Ref follows
	denied         // an error follows
)

// Offer encodes a segment, or why there is none: for the other members of a collective
// Alloc, or for a peer that wants to map it.
func Offer(s *segment.Segment, err error) []byte {
	if err != nil {
		return errs.Append([]byte{denied}, err)
	}
	return s.Ref().Append([]byte{granted})
}

// Accept decodes a rank's Offer.
func Accept(offer []byte, rank int) (segment.Ref, error) {
	if len(offer) == 1+segment.RefSize && offer[0] == granted {
		return refAt(offer[1:], 0), nil
	}
	return segment.Ref{}, fmt.Errorf("on rank %d: %w", rank, errs.Decode(offer[min(1, len(offer)):]))
}
