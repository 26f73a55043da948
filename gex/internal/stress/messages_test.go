package stress

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
)

// numEndpoints is how many endpoints each rank has.
const numEndpoints = 2

func init() {
	features = append(features, func(r *round) func(*rank) {
		b := newBooks(r, r.workers+numEndpoints) // each endpoint's handlers are a sender too
		return func(me *rank) { newMessenger(r, me, b) }
	})
}

// A messenger is one rank's part in the mix of messages and calls.
type messenger struct {
	round *round
	me    *rank
	books books

	endpoints [numEndpoints]*gex.Endpoint
	notes     [numEndpoints]*gex.Handler[ticket]
	calls     [numEndpoints]*gex.Method[ticket, uint64]
	values    [numEndpoints]*gex.ValueHandler[letter]
	fanouts   [numEndpoints]*gex.Handler[fanout]
	nested    *gex.Method[ticket, uint64]
	touched   [numEndpoints]int // shared, with no lock, by an endpoint's handlers and Do

	owed atomic.Int64 // callbacks that have yet to fire
}

type letter struct {
	Ticket ticket
	Body   []byte
}

// A fanout is a multicast's ticket, with a place in the stream to each rank.
type fanout struct {
	Ticket ticket
	Seqs   [8]int32
}

func newMessenger(r *round, me *rank, b books) {
	m := &messenger{round: r, me: me, books: b}
	for endpoint := range numEndpoints {
		m.register(endpoint)
	}
	m.nested = gex.HandleCall(me.Runtime, "nested", func(ctx context.Context, in gex.Message[ticket]) (uint64, []byte, error) {
		t := in.Header
		if t.Hops--; t.Hops < 0 {
			return t.Key, pattern(^t.Key, int(t.Reply)), verify(in.Payload, t.Key, int(t.Size))
		}
		return m.nested.Call(ctx, int(mix(t.Key+uint64(t.Hops))%uint64(r.ranks)), t, in.Payload)
	}, gex.Concurrent())

	me.add("Send", 8, m.send)
	me.add("a burst of sends", 1, m.burst)
	me.add("TrySend", 2, m.trySend)
	me.add("SendAsync with an event", 3, m.sendWithEvent)
	me.add("SendAsync with callbacks", 3, m.sendWithCallbacks)
	me.add("Prepare", 2, m.prepare)
	me.add("Multicast", 1, m.multicast)
	me.add("a value's Send", 1, m.sendValue)
	me.add("Call", 5, m.call)
	me.add("a nested Call", 2, m.callNested)
	me.add("Do", 1, m.do)
	me.add("Flush", 1, func(w *worker) error { return me.Flush(w.ctx, w.Perm(r.ranks)[:w.IntN(2)]...) })
	me.afterQuiesce = append(me.afterQuiesce, b.tally(me.Rank()), func(context.Context) error {
		if n := m.owed.Load(); n != 0 {
			return fmt.Errorf("%d callbacks are owed after Quiesce", n)
		}
		return nil
	})
}

func (m *messenger) register(endpoint int) {
	rt, name := m.me.Runtime, strings.Repeat("+", endpoint)
	m.endpoints[endpoint] = rt.Endpoint(name)
	on := gex.On(m.endpoints[endpoint])
	m.notes[endpoint] = gex.Handle(rt, "note"+name, func(ctx context.Context, in gex.Message[ticket]) error {
		return m.receive(ctx, in.From, in.Header, in.Payload)
	}, on)
	m.calls[endpoint] = gex.HandleCall(rt, "call"+name, func(ctx context.Context, in gex.Message[ticket]) (uint64, []byte, error) {
		t := in.Header
		return t.Key, pattern(^t.Key, int(t.Reply)), m.receive(ctx, in.From, t, in.Payload)
	}, on)
	m.values[endpoint] = gex.HandleValue(rt, "value"+name, gex.JSON[letter](), func(ctx context.Context, from int, l letter) error {
		return m.receive(ctx, from, l.Ticket, l.Body)
	}, on)
	m.fanouts[endpoint] = gex.Handle(rt, "fanout"+name, func(ctx context.Context, in gex.Message[fanout]) error {
		t := in.Header.Ticket
		t.Stream.To, t.Seq = int32(rt.Rank()), in.Header.Seqs[rt.Rank()]
		return m.receive(ctx, in.From, t, in.Payload)
	}, on)
}

// receive is the plain handler behind every stream.
func (m *messenger) receive(ctx context.Context, from int, t ticket, payload []byte) error {
	s := t.Stream
	if int(s.From) != from || int(s.To) != m.me.Rank() {
		return fmt.Errorf("%+v came from rank %d to rank %d", t, from, m.me.Rank())
	}
	m.touched[s.Endpoint]++
	m.books[s].handled = append(m.books[s].handled, t.Seq)
	if t.Hops > 0 {
		if err := m.relay(ctx, s.Endpoint, t.Key, payload, t.Hops-1); err != nil {
			return err
		}
	}
	if err := verify(payload, t.Key, int(t.Size)); err != nil {
		return fmt.Errorf("%+v: %w", t, err)
	}
	if t.Fail {
		return errAsked
	}
	return nil
}

// relay sends from one of an endpoint's handlers, or from Do, to any endpoint of any rank.
func (m *messenger) relay(ctx context.Context, endpoint int32, key uint64, payload []byte, hops int32) error {
	dice := mix(key+uint64(hops)) >> 33
	s := stream{int32(m.me.Rank()), int32(m.round.workers) + endpoint, int32(dice) % int32(m.round.ranks), int32(dice>>8) % numEndpoints}
	t, _ := m.books.issue(s, len(payload), key)
	t.Hops = hops
	return m.notes[s.Endpoint].From(m.endpoints[endpoint]).Send(ctx, int(s.To), t, payload)
}

func (m *messenger) stream(w *worker) stream {
	return stream{int32(m.me.Rank()), int32(w.id), w.Int32N(int32(m.round.ranks)), w.Int32N(numEndpoints)}
}

func (m *messenger) issue(w *worker) (ticket, *ledger) {
	t, l := m.books.issue(m.stream(w), m.round.size(w.Rand), w.Uint64())
	t.Hops = pick[int32](w.Rand, 0, 0, 0, 1, 3)
	return t, l
}

// patience returns the worker's context or an impatient one, and the errors to expect.
func (w *worker) patience() (context.Context, context.CancelFunc, []error) {
	if w.IntN(5) > 0 {
		return w.ctx, func() {}, nil
	}
	ctx, cancel := w.impatient()
	return ctx, cancel, []error{context.DeadlineExceeded}
}

func (m *messenger) send(w *worker) error {
	ctx, cancel, allowed := w.patience()
	defer cancel()
	t, l := m.issue(w)
	payload := t.payload()
	defer clear(payload)
	return l.settle(m.notes[t.Stream.Endpoint].Send(ctx, int(t.Stream.To), t, payload), allowed...)
}

func (m *messenger) burst(w *worker) error {
	s := m.stream(w)
	for range w.IntN(100) {
		t, _ := m.books.issue(s, w.IntN(24), w.Uint64())
		if err := m.notes[s.Endpoint].Send(w.ctx, int(s.To), t, t.payload()); err != nil {
			return err
		}
	}
	return nil
}

func (m *messenger) trySend(w *worker) error {
	t, l := m.issue(w)
	payload := t.payload()
	defer clear(payload)
	return l.settle(m.notes[t.Stream.Endpoint].TrySend(int(t.Stream.To), t, payload), gex.ErrNoCredit)
}

// asked checks that err is the handler's failure if the ticket asked for one.
func asked(t ticket, err error) error {
	if remote, ok := errors.AsType[*gex.RemoteError](err); ok && t.Fail && remote.Err.Error() == errAsked.Error() {
		return nil
	} else if t.Fail && err == nil {
		return errors.New("the handler's error vanished")
	}
	return err
}

func (m *messenger) sendWithEvent(w *worker) error {
	ctx, cancel, allowed := w.patience()
	defer cancel()
	t, l := m.issue(w)
	t.Fail = w.IntN(8) == 0
	payload := t.payload()
	var local, remote gex.Event
	err := m.notes[t.Stream.Endpoint].SendAsync(ctx, int(t.Stream.To), t, payload, local.Local(), remote.Remote())
	if told := local.Wait(w.ctx); (told == nil) != (err == nil) {
		return fmt.Errorf("SendAsync returned %w, and local completion %w", err, told)
	}
	clear(payload)
	if w.IntN(2) == 0 {
		select {
		case <-remote.Done():
		case <-w.ctx.Done():
		}
	}
	told := remote.Wait(w.ctx)
	if err == nil {
		return asked(t, told)
	} else if told == nil {
		return fmt.Errorf("remote completion succeeded after %w", err)
	}
	return l.settle(err, allowed...)
}

func (m *messenger) sendWithCallbacks(w *worker) error {
	t, _ := m.issue(w)
	payload := t.payload()
	stage := 0
	step := func(want int) func(error) {
		m.owed.Inc()
		return func(err error) {
			if stage++; err != nil || stage != want {
				panic(fmt.Sprintf("%+v: completion %d came as number %d, with %v", t, want, stage, err))
			}
			clear(payload)
			m.owed.Dec()
		}
	}
	return m.notes[t.Stream.Endpoint].SendAsync(w.ctx, int(t.Stream.To), t, payload, gex.OnLocal(step(1)), gex.OnRemote(step(2)))
}

func (m *messenger) prepare(w *worker) error {
	ctx, cancel, allowed := w.patience()
	defer cancel()
	s := m.stream(w)
	room, err := m.notes[s.Endpoint].RecommendedPayload(int(s.To))
	if err != nil {
		return err
	}
	room = pick(w.Rand, room, min(room, 100))
	t, l := m.books.issue(s, w.IntN(room+1), w.Uint64())
	var done gex.Event
	message, err := m.notes[s.Endpoint].Prepare(ctx, int(s.To), t, room, done.Remote())
	if err != nil {
		return l.settle(err, allowed...)
	}
	copy(message.Payload(), t.payload())
	if w.IntN(3) == 0 {
		message.Cancel()
		if done.Wait(w.ctx) == nil {
			return errors.New("a cancelled message completed")
		}
		return l.settle(done.Wait(w.ctx), context.Canceled)
	}
	if err := message.Commit(int(t.Size)); err != nil || w.IntN(2) == 0 {
		return err
	}
	return done.Wait(w.ctx)
}

func (m *messenger) multicast(w *worker) error {
	s, size, key := m.stream(w), m.round.size(w.Rand), w.Uint64()
	to := w.Perm(m.round.ranks)[:1+w.IntN(m.round.ranks)]
	var f fanout
	for _, rank := range to {
		s.To = int32(rank)
		f.Ticket, _ = m.books.issue(s, size, key)
		f.Seqs[rank] = f.Ticket.Seq
	}
	payload := f.Ticket.payload()
	defer clear(payload)
	if w.IntN(2) == 0 {
		return m.fanouts[s.Endpoint].Multicast(w.ctx, to, f, payload)
	}
	var done gex.Event
	return errors.Join(m.fanouts[s.Endpoint].MulticastAsync(w.ctx, to, f, payload, pick(w.Rand, done.Local(), done.Remote())), done.Wait(w.ctx))
}

func (m *messenger) sendValue(w *worker) error {
	t, _ := m.books.issue(m.stream(w), min(m.round.size(w.Rand), 8<<10), w.Uint64())
	if w.IntN(2) == 0 {
		return m.values[t.Stream.Endpoint].SendAsync(w.ctx, int(t.Stream.To), letter{t, t.payload()})
	}
	return m.values[t.Stream.Endpoint].Send(w.ctx, int(t.Stream.To), letter{t, t.payload()})
}

// ask makes a call and checks its reply.
func (m *messenger) ask(ctx context.Context, w *worker, method *gex.Method[ticket, uint64], t ticket) error {
	t.Reply = int32(m.round.size(w.Rand))
	payload, buf := t.payload(), make([]byte, 0, pick(w.Rand, 0, t.Reply))
	defer clear(payload)
	defer clear(buf[:cap(buf)])
	key, reply, err := method.CallAppend(ctx, int(t.Stream.To), t, payload, buf)
	if err != nil || t.Fail {
		return asked(t, err)
	} else if key != t.Key {
		return fmt.Errorf("%+v got the reply to another call", t)
	}
	return verify(reply, ^t.Key, int(t.Reply))
}

func (m *messenger) call(w *worker) error {
	ctx, cancel, allowed := w.patience()
	defer cancel()
	t, l := m.issue(w)
	t.Fail = allowed == nil && w.IntN(8) == 0
	return l.settle(m.ask(ctx, w, m.calls[t.Stream.Endpoint], t), allowed...)
}

func (m *messenger) callNested(w *worker) error {
	return m.ask(w.ctx, w, m.nested, ticket{Stream: m.stream(w), Size: int32(m.round.size(w.Rand)), Key: w.Uint64(), Hops: w.Int32N(3)})
}

func (m *messenger) do(w *worker) error {
	endpoint, key := w.Int32N(numEndpoints), w.Uint64()
	var err error
	return errors.Join(m.endpoints[endpoint].Do(w.ctx, func() {
		m.touched[endpoint]++
		err = m.relay(w.ctx, endpoint, key, pattern(key, m.round.size(w.Rand)), 1)
	}), err)
}
