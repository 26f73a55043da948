package engine

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
)

func record(kind wire.Kind, flags wire.Flags, tag int, words ...uint64) []byte {
	return wire.AppendWords(wire.AppendWords(nil, uint64(wire.NewHead(kind, flags).Route(0, tag).WithLen(8*len(words)))), words...)
}

// parse gives stream to a receiver of a one-rank job, and returns the payloads
// that its plain handler saw.
func parse(t *testing.T, stream []byte, checksum bool) (payloads []string, err error) {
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
	r := &receiver{e: e, peer: &peer{out: e.Peer(0)}, checksum: checksum, turn: turn, stop: func() {}}
	e.Peer(0).Fail(errs.ErrClosed) // answers go nowhere
	_, err = r.parse(append(make([]byte, 0, wire.Pad(len(stream))+16), stream...))
	if turn.Work != nil {
		turn.Work.Run()
	}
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
		total := 0
		for _, p := range payloads {
			total += len(p)
		}
		require.LessOrEqual(t, total, len(stream), "handlers saw bytes that never came")
	})
}
