package stress

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/activemsg/activemsg/gex"
)

// A stream is the messages from one goroutine or endpoint to one endpoint.
type stream struct{ From, Sender, To, Endpoint int32 }

// A ticket is the header of a message, from which its payload follows.
type ticket struct {
	Stream stream
	Seq    int32
	Size   int32
	Key    uint64
	Hops   int32 // how often handlers pass it on
	Reply  int32 // the size of the reply's payload
	Fail   bool  // the handler returns errAsked
}

var errAsked = errors.New("failing as asked")

// A fate is what a sender was told of a message.
type fate int8

const (
	sent fate = iota
	notSent
	unknown
)

// A ledger is the model of one stream. Its sender writes fates and its receiver
// writes handled, with no lock between them that could hide a race.
type ledger struct {
	fates   []fate
	handled []int32
	// What each had counted when Quiesce returned, in each phase.
	issuedBy, handledBy []int
}

// settle records the fate of the stream's last message. It returns err, unless
// that is one of the allowed causes and says what became of the message.
func (l *ledger) settle(err error, allowed ...error) error {
	last := &l.fates[len(l.fates)-1]
	switch {
	case err == nil:
		return nil
	case errors.Is(err, gex.ErrNotSent) == errors.Is(err, gex.ErrOutcomeUnknown):
		return fmt.Errorf("an error must say either not sent or outcome unknown: %w", err)
	case errors.Is(err, gex.ErrNotSent):
		*last = notSent
	default:
		*last = unknown
	}
	if slices.ContainsFunc(allowed, func(cause error) bool { return errors.Is(err, cause) }) {
		return nil
	}
	return err
}

// audit checks for exactly once, for order, and that Quiesce waited.
func (l *ledger) audit() error {
	rest := l.handled
	for seq, f := range l.fates {
		arrived := len(rest) > 0 && rest[0] == int32(seq)
		if arrived && f == notSent {
			return fmt.Errorf("message %d was handled, but its sender was told that it was not sent", seq)
		} else if !arrived && f == sent {
			return fmt.Errorf("message %d was lost or overtaken: handled were %v", seq, l.handled)
		} else if arrived {
			rest = rest[1:]
		}
	}
	if len(rest) > 0 {
		return fmt.Errorf("message %d was handled twice or out of order: %v", rest[0], l.handled)
	}
	for phase, issued := range l.issuedBy {
		if due, _ := slices.BinarySearch(l.handled, int32(issued)); l.handledBy[phase] != due {
			return fmt.Errorf("when Quiesce ended phase %d, %d of %d messages were handled", phase, l.handledBy[phase], due)
		}
	}
	return nil
}

// books holds a ledger for every stream. The map does not change during a round.
type books map[stream]*ledger

func newBooks(r *round, senders int) books {
	b := books{}
	for i := range r.ranks * senders * r.ranks * numEndpoints {
		b[stream{int32(i % r.ranks), int32(i / r.ranks % senders), int32(i / r.ranks / senders % r.ranks), int32(i / r.ranks / senders / r.ranks)}] = &ledger{}
	}
	r.checks = append(r.checks, func() error {
		for s, l := range b {
			if err := l.audit(); err != nil {
				return fmt.Errorf("stream %+v: %w", s, err)
			}
		}
		return nil
	})
	return b
}

// issue opens the next message of a stream.
func (b books) issue(s stream, size int, key uint64) (ticket, *ledger) {
	l := b[s]
	l.fates = append(l.fates, sent)
	return ticket{Stream: s, Seq: int32(len(l.fates) - 1), Size: int32(size), Key: key}, l
}

func (t ticket) payload() []byte { return pattern(t.Key, int(t.Size)) }

// tally notes one rank's counts at the end of a phase.
func (b books) tally(rank int) func(context.Context) error {
	return func(context.Context) error {
		for s, l := range b {
			if int(s.From) == rank {
				l.issuedBy = append(l.issuedBy, len(l.fates))
			}
			if int(s.To) == rank {
				l.handledBy = append(l.handledBy, len(l.handled))
			}
		}
		return nil
	}
}
