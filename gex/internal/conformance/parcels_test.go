package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
)

// backdrop has a prime length, so that no misplaced fragment looks right.
var backdrop = func() []byte {
	b := make([]byte, 262147)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
}()

// fill returns n bytes that depend on key.
func fill(key, n int) []byte {
	b := make([]byte, n)
	for at := copy(b, backdrop[key*7919%len(backdrop):]); at < n; {
		at += copy(b[at:], backdrop)
	}
	return b
}

// intact checks that b is fill(key, n).
func intact(b []byte, key, n int) error {
	if len(b) != n {
		return fmt.Errorf("payload %d has %d bytes, not %d", key, len(b), n)
	}
	for want := backdrop[key*7919%len(backdrop):]; len(b) > 0; want = backdrop {
		size := min(len(b), len(want))
		if !bytes.Equal(b[:size], want[:size]) {
			return fmt.Errorf("payload %d, of %d bytes, is damaged after byte %d", key, n, n-len(b))
		}
		b = b[size:]
	}
	return nil
}

// A parcel is the header of a message whose payload is fill(Seq, Size).
type parcel struct{ Seq, Size int }

func (p parcel) payload() []byte { return fill(p.Seq, p.Size) }

// A sequence is a plain handler that wants each rank's parcels whole and in order.
type sequence struct {
	next  [16]int
	total atomic.Int64
}

func (s *sequence) take(_ context.Context, m gex.Message[parcel]) error {
	if m.Header.Seq != s.next[m.From] {
		return fmt.Errorf("parcel %d came in place of %d", m.Header.Seq, s.next[m.From])
	}
	s.next[m.From]++
	s.total.Inc()
	return intact(m.Payload, m.Header.Seq, m.Header.Size)
}

// takeAfter is take, stalled until g opens.
func (s *sequence) takeAfter(g *gate) func(context.Context, gex.Message[parcel]) error {
	return func(ctx context.Context, m gex.Message[parcel]) error {
		return errors.Join(g.wait(ctx), s.take(ctx, m))
	}
}
