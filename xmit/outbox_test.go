package xmit

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/resume"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/outbuf"
)

// script is a link and a scheduler that do only what the test tells them.
type script struct {
	transport.Link
	room         int
	written      []byte
	writes       int
	due, blocked int
}

func (s *script) Write(pieces [][]byte, _ transport.Attention) (int, error) {
	all := bytes.Join(pieces, nil)
	n := min(len(all), s.room)
	s.written, s.room, s.writes = append(s.written, all[:n]...), s.room-n, s.writes+1
	return n, nil
}

func (s *script) Room(bool) bool                    { return s.room > 0 }
func (s *script) RingWriter() *transport.RingWriter { return nil }
func (s *script) Borrower() transport.Borrower      { return nil }
func (s *script) ReceiptsOnly() bool                { return false }
func (s *script) CloseRead()                        {}
func (s *script) CloseWrite()                       {}
func (s *script) Schedule(*Outbox, Mode)            { s.due++ }
func (s *script) Postpone()                         {}
func (s *script) Blocked(*Outbox)                   { s.blocked++ }
func (s *script) AwaitCredit(bool)                  {}

func linked(s *script, links ...transport.Writer) *Outbox {
	o := NewOutbox(&Env{
		Buffers: outbuf.NewPool(4096, 8), BufferSize: 4096, BufferCount: 8,
		ControlBuffers: outbuf.NewPool(ControlBufferSize, 1), Staging: new(bytepool.Pool),
		Clock: cpu.NewClock(), Window: 1 << 30, Fragment: 3000, Scheduler: s,
	}, 1)
	o.Attach(false, links...)
	return o
}

// resuming returns the script as a TCP link, which borrows, defers and keeps what it is given.
func (s *script) resuming(t *testing.T) *resume.Stream {
	stream := resume.NewStream(new(bytepool.Pool), 1<<30, nil)
	require.NoError(t, stream.Replace(resume.Connection{Link: s}))
	return stream
}

func (s *script) push(o *Outbox) {
	if s.due > 0 {
		s.due--
		o.Push(ByInjector)
	}
}

func (s *script) retry(o *Outbox) {
	if s.blocked > 0 {
		if _, last := o.Retry(false); last {
			s.blocked--
		}
	}
}

type raw struct{ done *int }

func (raw) Frame(body []byte, _, n int) (wire.Head, []byte, int) {
	return wire.NewHead(wire.MemoryKinds, 0), body, n
}

func (r raw) Done(int, error) { *r.done++ }

// drain gives the link room, and does all that the scheduler was asked to.
func (s *script) drain(o *Outbox) {
	for s.room = 1 << 30; s.due+s.blocked > 0; s.retry(o) {
		s.push(o)
	}
}

// records yields the whole records that have been written.
func (s *script) records(yield func(wire.Head, []byte) bool) {
	for rest := s.written; len(rest) >= wire.HeadSize && wire.ReadHead(rest).Size() <= len(rest); {
		h, body := wire.Split(rest)
		size := h.Size()
		if h.Has(wire.Bulk) {
			n, _ := wire.Span(body)
			size += wire.Pad(n)
		}
		if !yield(h, body) {
			return
		}
		rest = rest[min(size, len(rest)):]
	}
}

func (s *script) count(kind wire.Kind) (n int) {
	for h := range s.records {
		if h.Kind() == kind {
			n++
		}
	}
	return n
}

// However sends, full links and the scheduler's answers interleave, all is written
// once the scheduler has done what it was asked: nothing waits for a later send. Routes
// come and go meanwhile, and each message must follow the Bind of its own.
func TestNothingIsLeftUnscheduled(t *testing.T) { synctest.Test(t, testNothingIsLeftUnscheduled) }

func testNothingIsLeftUnscheduled(t *testing.T) {
	for seed := range uint64(3000) {
		random, s := rand.New(rand.NewPCG(seed, 0)), new(script)
		o := linked(s, []transport.Writer{s, s.resuming(t)}[seed%2])
		var messages, acks, started, done int
		var route *Route
		var opened uint64
		open := func() {
			var err error
			opened++
			route, err = o.Open("", "", wire.AppendWords(nil, opened), 16)
			require.NoError(t, err)
		}
		open()
		mark, marked := o.Mark(), 0
		for range 1 + random.IntN(24) {
			header, mode := wire.AppendWords(nil, uint64(messages), opened), Mode(random.IntN(5))
			switch random.IntN(11) {
			case 0, 1:
				require.NoError(t, route.Send(route.Head, 0, header, make([]byte, random.IntN(1<<random.IntN(12))), nil, Adaptive))
				messages++
			case 2:
				require.NoError(t, o.Control.Send(wire.NewHead(wire.Ack, 0).WithID(), 1, nil, nil, nil, mode))
				acks++
			case 3:
				source := gather.Slice(make([]byte, random.IntN(9000)))
				o.Start(&Transfer{Source: &source, Size: source.Len(), Framer: raw{&done}}, mode)
				started++
			case 4:
				o.Flush()
			case 5:
				s.push(o)
			case 6:
				s.retry(o)
			case 7:
				route.Close(errs.ErrInvalid)
				require.ErrorIs(t, route.Send(route.Head, 0, header, nil, nil, Adaptive), errs.ErrInvalid)
				open()
			case 8:
				mark, marked = o.Mark(), messages
			default:
				s.room += random.IntN(1 << random.IntN(16))
			}
			if mark.Passed() {
				require.GreaterOrEqual(t, s.count(wire.Message), marked, "seed %d", seed)
			}
			if o.Drained() {
				require.Equal(t, messages, s.count(wire.Message), "seed %d", seed)
			}
		}
		route.Close(errs.ErrInvalid)
		s.drain(o)
		require.True(t, o.Drained() && mark.Passed(), "seed %d", seed)
		require.Equal(t, started, done)
		require.Zero(t, o.env.Buffers.Stats().InUse+o.env.ControlBuffers.Stats().InUse+len(o.pairs)+len(o.between))

		var next uint64
		bound := map[int]uint64{}
		for h, body := range s.records {
			switch h.Kind() {
			case wire.Bind:
				require.NotContains(t, bound, h.Tag())
				bound[h.Tag()] = wire.Word(body, 1)
			case wire.Unbind:
				delete(bound, h.Tag())
			case wire.Message:
				require.Equal(t, []uint64{next, bound[h.Tag()]}, []uint64{wire.Word(body, 0), wire.Word(body, 1)})
				next++
			}
		}
		require.Equal(t, []int{messages, acks, 0}, []int{int(next), s.count(wire.Ack), len(bound)})
	}
}

func TestAMarkDoesNotWaitForLaterMessages(t *testing.T) {
	s := new(script)
	o := linked(s, s)
	route, err := o.Open("", "", nil, 0)
	require.NoError(t, err)
	send := func() { require.NoError(t, route.Send(route.Head, 0, nil, make([]byte, 3000), nil, Immediate)) }
	send()
	mark := o.Mark()
	send()
	require.False(t, mark.Passed())
	s.room = 3100
	s.retry(o)
	require.True(t, mark.Passed())
	require.False(t, o.Drained())
}

type largeMessage struct {
	Large
	Transfer
}

func (*largeMessage) Done(int, error) {}

func TestOnlyAnOversizeMessageAwaitsAGrant(t *testing.T) {
	s := &script{room: 1 << 30}
	o := linked(s, s)
	o.env.Window = 10_000
	route, err := o.Open("", "", nil, 0)
	require.NoError(t, err)
	send := func(size int) *largeMessage {
		m := new(largeMessage)
		m.Transfer = Transfer{Source: new(gather.Slice(make([]byte, size))), Size: size, Framer: m}
		require.NoError(t, route.SendLarge(route.Head, 0, nil, &m.Transfer, &m.Large, nil, Immediate))
		s.drain(o)
		return m
	}
	oversize := send(20_000)
	require.Zero(t, s.count(wire.Part))
	require.False(t, oversize.Cancel(errs.ErrClosed))
	require.True(t, o.Credit(route.Pair.id, wire.LargeCost(20_000, o.env.Window), false))
	send(9000)
	require.Equal(t, []int{2, 1, 3, 0}, []int{s.count(wire.Open), s.count(wire.Drop), s.count(wire.Part), o.Cancelled(route)})
}

// Credit is a running total, so a record that comes twice gives nothing more.
func TestCreditIsATotal(t *testing.T) {
	s := &script{room: 1 << 30}
	o := linked(s, s)
	o.env.Window = 1000
	route, err := o.Open("", "", nil, 0)
	require.NoError(t, err)
	sendAll := func() (n int) {
		for route.Send(route.Head, 0, nil, make([]byte, 64), nil, Immediate) == nil {
			n++
		}
		return n
	}
	const cost = wire.HeadSize + 64 + wire.MessageOverhead
	pair := route.Pair.id
	require.Equal(t, 5, sendAll())
	require.True(t, o.Credit(pair, 2*cost, false))
	require.Equal(t, 2, sendAll())
	require.True(t, o.Credit(pair, 2*cost, false))
	require.True(t, o.Credit(pair, 3*cost, true))
	require.Zero(t, sendAll())
	require.True(t, o.Credit(pair, 3*cost, false))
	require.Equal(t, 1, sendAll())

	require.False(t, o.Credit(pair, cost, false), "less than before")
	require.False(t, o.Credit(pair, 9*cost, false), "more than was spent")
	require.False(t, o.Credit(pair+1, 0, false), "no such pair")
}

// A pointer behind the end of a buffer would mislead the garbage collector. Race builds check for one.
func TestARecordWithNoBodyMayEndABuffer(t *testing.T) {
	s := new(script)
	o := linked(s, s)
	const each = 2 * ControlBufferSize / wire.HeadSize
	for range each {
		require.NoError(t, o.Control.Send(wire.NewHead(wire.Ack, 0).WithID(), 1, nil, nil, nil, ByReader))
	}
	route, err := o.Open("", "", nil, 0)
	require.NoError(t, err)
	for range each {
		require.NoError(t, route.Send(route.Head, 0, nil, nil, nil, ByReader))
	}
	s.drain(o)
	require.Equal(t, each, s.count(wire.Ack))
	require.Equal(t, each, s.count(wire.Message))
}
