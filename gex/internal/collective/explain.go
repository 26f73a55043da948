package collective

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/activemsg/activemsg/gex/internal/collective/schedule"
	"github.com/activemsg/activemsg/internal/errs"
)

// A testimony is one rank's call in words: signature (8 bytes), length of the
// text (2), text.
type testimony []byte

const (
	testimonyHead = 10
	maxTestimony  = maxBody / 2
)

func (w testimony) text() string { return string(w[testimonyHead:]) }

// differs compares signatures only. A refused call's is unlike any other's.
func (w testimony) differs(other testimony) bool { return [8]byte(w) != [8]byte(other) }

// testimonies splits a summary, and returns nil if it is malformed.
func testimonies(body []byte) (all []testimony) {
	for len(body) >= testimonyHead {
		n := testimonyHead + int(binary.LittleEndian.Uint16(body[8:]))
		if n > min(len(body), maxTestimony) {
			return nil
		}
		all, body = append(all, body[:n]), body[n:]
	}
	return all
}

// explain follows an opening exchange that found a disagreement. It runs the
// exchange again to find the first rank's call and the first that differs, and
// returns the error to report. The team stays in step.
func (t *Team) explain(signature uint64, c *call) (verdict, err error) {
	if c.refusal != nil {
		signature = mix(signature, uint64(t.rank))
	}
	t.short = false
	text := fmt.Sprintf("rank %d called %s", t.node.rank, c.describe())
	text = text[:min(len(text), maxTestimony-testimonyHead)]
	mine := binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint64(nil, signature), uint16(len(text)))
	heard := []testimony{append(mine, text...)}
	for i := range t.steps {
		t.record = append(startRecord(t.record, kindExplain, 0, t.id, t.number, 0), slices.Concat(heard...)...)
		record, err := t.swap(&t.steps[i])
		if err != nil {
			return nil, err
		}
		if record == nil {
			continue
		}
		theirs := testimonies(record.body())
		if theirs == nil {
			return nil, t.blame(t.steps[i].Peer, "a malformed description of a call")
		}
		if t.steps[i].Merge == schedule.After {
			heard = slices.Concat(heard, theirs)
		} else {
			heard = slices.Concat(theirs, heard)
		}
		if other := slices.IndexFunc(heard, heard[0].differs); other > 0 {
			heard = []testimony{heard[0], heard[other]}
		} else {
			heard = heard[:1]
		}
	}
	if c.refusal != nil {
		return c.refusal, nil
	}
	return fmt.Errorf("%w: %s, but %s", errs.ErrMismatch, heard[0].text(), heard[len(heard)-1].text()), nil
}
