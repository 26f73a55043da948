package engine

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
)

func record(kind wire.Kind, flags wire.Flags, tag int, words ...uint64) []byte {
	return wire.AppendWords(wire.AppendWords(nil, uint64(wire.NewHead(kind, flags).Route(0, tag).WithLen(8*len(words)))), words...)
}

// parse is receive for a stream that comes in one read.
func parse(t *testing.T, stream []byte, checksum bool) ([]string, error) {
	return receive(t, func(r *receiver) error {
		r.checksum = checksum
		_, err := r.parse(append(make([]byte, 0, wire.Pad(len(stream))+16), stream...))
		return err
	})
}

// trickle is receive for a stream that a waiting reader gets from a ring, in
// pieces of the size that next gives for what is left.
func trickle(t *testing.T, stream []byte, next func(rest []byte) int) ([]string, error) {
	return receive(t, func(r *receiver) error {
		ring := transport.NewLoop(4096)
		defer ring.Close()
		r.link, r.ring, r.turn.Buffer = ring, ring, make([]byte, 2*wire.MaxRecord)
		r.stop = func() { r.stopped = true }
		for rest := stream; len(rest) > 0 && !r.stopped; {
			n, err := ring.Write([][]byte{rest[:min(len(rest), next(rest))]}, transport.Any)
			if rest = rest[n:]; err != nil {
				return err
			}
			for !r.stopped && ring.Pending() {
				r.Read(r.turn)
				runWork(r.turn)
			}
		}
		return nil
	})
}

func byRecord(rest []byte) int {
	if len(rest) < wire.HeadSize {
		return len(rest)
	}
	return wire.ReadHead(rest).Size()
}

func runWork(t *poller.Turn) {
	if work := t.Work; work != nil {
		t.Work = nil
		work.Run()
	}
}

// receive has feed drive a receiver of a one-rank job, and returns the payloads
// that its plain handler saw.
func receive(t *testing.T, feed func(*receiver) error) (payloads []string, err error) {
	job, err := bootstrap.Detect(bootstrap.Options{Size: 1})
	require.NoError(t, err)
	settings := Settings{Limits: Limits{MaxPayload: 1 << 16, Window: 1 << 10}}
	require.NoError(t, settings.Resolve(1))
	e := New(job, settings, slog.New(slog.DiscardHandler))
	ep := e.Dispatcher.Endpoint("")
	e.NewRoute(&dispatch.Handler{Name: "a", HeaderSize: 8, Endpoint: ep, Invoke: func(_ *dispatch.Delivery, _, payload []byte) error {
		payloads = append(payloads, string(payload))
		return nil
	}}, nil)
	e.NewRoute(&dispatch.Handler{Name: "b", Endpoint: ep, Replies: true, Concurrent: true, Invoke: func(d *dispatch.Delivery, _, payload []byte) error {
		return d.Reply(nil, payload)
	}}, nil)
	require.NoError(t, e.Join(t.Context()))
	defer e.Leave(context.Background(), errs.ErrAborted) //nolint:errcheck // only a clean leave can fail

	turn := &poller.Turn{MayRun: true}
	r := &receiver{e: e, peer: &peer{out: e.Peer(0)}, turn: turn, stop: func() {}}
	e.Peer(0).Fail(errs.ErrClosed) // answers go nowhere
	err = feed(r)
	runWork(turn)
	var seen []string
	require.NoError(t, ep.Do(t.Context(), true, func() { seen = payloads }))
	return seen, err
}

func sample() []byte {
	const text = 0x6867666564636261 // "abcdefgh"
	b := record(wire.Message, 0, 0, 1, text)
	b = append(b, record(wire.Open, wire.Tracked, 0, 9, 1, 3)...)
	b = wire.AppendWords(append(b, record(wire.Part, wire.Bulk, 0, 3)...), text)
	b = append(b, record(wire.Message, wire.Tracked, 1, 9, 0, text)...)
	b = append(b, record(wire.Credit, wire.Hold, 0, 100)...)
	b = append(b, record(wire.ReplyPart, wire.Bulk, 0, 0, 5, 8, 0)...)
	return append(b, record(wire.Failure, 0, 0, 1, 0)...)
}

func TestReceiverTakesEachKindAndRefusesBrokenRecords(t *testing.T) {
	payloads, err := parse(t, sample(), false)
	require.NoError(t, err)
	require.Equal(t, []string{"abcdefgh", "abc"}, payloads)

	for name, stream := range map[string][]byte{
		"no header":       record(wire.Message, 0, 0),
		"no handler":      record(wire.Message, 0, 7, 1),
		"no kind":         record(200, 0, 0),
		"part, no open":   record(wire.Part, wire.Bulk, 0, 3),
		"beyond limit":    record(wire.Open, 0, 0, 1, 1<<40),
		"overrun":         append(record(wire.Open, 0, 0, 1, 8), record(wire.Part, wire.Bulk, 0, 9)...),
		"untracked call":  record(wire.Message, 0, 1, 0),
		"no such credit":  record(wire.Credit, 0, 9, 1),
		"oversize record": wire.AppendWords(nil, uint64(wire.NewHead(wire.Message, 0).WithLen(1<<20))),
	} {
		payloads, err := parse(t, stream, false)
		require.ErrorIs(t, err, errs.ErrCorrupt, name)
		require.Empty(t, payloads, name)
	}
}

func TestAStreamMayBeCutAnywhere(t *testing.T) {
	var stream []byte
	var want []string
	for _, text := range []string{"1st word", "2nd word", "3rd word"} {
		stream = append(stream, record(wire.Message, 0, 0, 1, wire.Word([]byte(text), 0))...)
		want = append(want, text)
	}
	stream, want = append(stream, sample()...), append(want, "abcdefgh", "abc")
	for size := 1; size <= 2*transport.SlotSize; size++ {
		payloads, err := trickle(t, stream, func([]byte) int { return size })
		require.NoError(t, err)
		require.Equal(t, want, payloads, "in pieces of %d bytes", size)
	}

	// A record that comes alone is checked like any other.
	payloads, err := trickle(t, slices.Concat(stream[:48], record(wire.Message, 0, 0), stream), byRecord)
	require.NoError(t, err)
	require.Equal(t, want[:2], payloads)
}

// A reply's buffer returns to the pool once it is whole, so no lane may still be filling it.
func TestLanesCannotBringMoreThanAReplyHolds(t *testing.T) {
	e := New(&bootstrap.Job{Size: 1}, Settings{Limits: Limits{MaxPayload: kib, BufferSize: kib, BufferBudget: kib}}, slog.New(slog.DiscardHandler))
	r := &receiver{e: e, peer: e.peers[0]}
	head, all := wire.NewHead(wire.ReplyPart, wire.Bulk), wire.AppendWords(nil, uint64(e.Completions.Begin(0, completion.Remote)), 64, 0)
	_, err := r.beginReplyPart(head, all, 64)
	require.NoError(t, err)
	_, err = r.beginReplyPart(head, all, 64)
	require.ErrorIs(t, err, errs.ErrCorrupt)
}

func FuzzReceiver(f *testing.F) {
	f.Add(sample(), false)
	f.Add(record(wire.Message, 0, 0, 1, 2), true)
	f.Fuzz(func(t *testing.T, stream []byte, sealed bool) {
		if sealed {
			stream = append(make([]byte, wire.SealSize), stream...)
			wire.PutSeal(stream, len(stream)-wire.SealSize, wire.Sum(0, stream[wire.SealSize:]))
		}
		payloads, _ := parse(t, stream, sealed)
		alone, _ := trickle(t, stream, byRecord)
		for _, seen := range [][]string{payloads, alone} {
			require.LessOrEqual(t, len(strings.Join(seen, "")), len(stream), "handlers saw bytes that never came")
		}
	})
}
