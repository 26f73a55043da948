package batch

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/gex/internal/send"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/notify"
	"github.com/activemsg/activemsg/internal/plain"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/internal/wire"
)

// A Place is where the asker wants an answer.
type Place = unsafe.Pointer

const placeSize = int(unsafe.Sizeof(Place(nil)))

// answers keeps a query's batches until their replies have come.
type answers struct {
	target  *Target
	most    int // that may be unanswered
	changed notify.List

	mu      sync.Mutex
	pending []*question
	errs    []*question // the first that failed for each rank, until the writer takes them
}

// question is a batch that has been sent.
type question struct {
	*answers
	to     int
	id     completion.ID
	places []Place // as in its Cursor
	n      int     // its items
	err    error
}

func (a *answers) newPlaces(n int) []Place {
	if places, _ := a.target.Buffers.places.Get().(*[]Place); places != nil && cap(*places) >= n {
		return (*places)[:n]
	}
	return make([]Place, n)
}

// begin starts the message of a batch. It first waits until few enough are unanswered,
// which bounds both their places and the replies that the peers queue.
func (a *answers) begin(ctx context.Context, to int, places []Place, n int) (send.Message, error) {
	t := a.target
	if err := a.await(ctx, a.most-1); err != nil {
		return send.Message{}, t.Route.NotSent(to, err)
	}
	q := &question{answers: a, to: to, places: places, n: n}
	a.mu.Lock()
	a.pending = append(a.pending, q)
	a.mu.Unlock()
	m, err := t.Route.Begin(ctx, to, n*t.ItemSize, []completion.Watcher{{Stage: completion.Remote, Observer: q}})
	m.Head, q.id = m.Head.With(wire.Awaited), m.ID
	return m, err
}

// Complete implements completion.Observer.
func (q *question) Complete(r completion.Result) {
	t := q.target
	q.err = r.Err
	switch {
	case r.Err != nil:
	case len(r.Data) != q.n*t.AnswerSize:
		q.err = errs.OutcomeUnknown(fmt.Errorf("%w: %d bytes in answer to %d items", errs.ErrCorrupt, len(r.Data), q.n))
	default:
		t.Scatter(q.places, r.Data)
	}
	if r.Release != nil {
		r.Release()
	}
	t.Buffers.places.Put(new(q.places))
	q.mu.Lock()
	q.pending = slices.DeleteFunc(q.pending, func(other *question) bool { return other == q })
	if q.err != nil && len(q.errs) < maxErrors && !slices.ContainsFunc(q.errs, func(other *question) bool { return other.to == q.to }) {
		q.errs = append(q.errs, q)
	}
	q.mu.Unlock()
	q.changed.Wake()
}

// oldest returns the rank of the oldest batch, if more than so many are unanswered.
func (a *answers) oldest(most int) (to int, tooMany bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.pending) <= most {
		return 0, false
	}
	return a.pending[0].to, true
}

// await waits until at most so many batches are unanswered.
func (a *answers) await(ctx context.Context, most int) error {
	for to, waits := a.oldest(most); waits; to, waits = a.oldest(most) {
		ctx, stop := a.target.Route.Guard(ctx, to)
		err := a.target.Buffers.engine.Wait(ctx, &a.changed, wait.Reason{What: "the answers", Rank: to, Detail: a}, func() bool {
			now, waits := a.oldest(most)
			return !waits || now != to
		})
		stop()
		if err != nil {
			return err
		}
	}
	return nil
}

// String names the handler in a wait's reason.
func (a *answers) String() string { return fmt.Sprintf("of %q", a.target.Route.Handler.Name) }

func (a *answers) takeErrors(take func(to int, err error)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, q := range a.errs {
		take(q.to, q.err)
	}
	a.errs = nil
}

// abandon makes sure that no answer lands any more.
func (a *answers) abandon() {
	if a == nil {
		return
	}
	a.mu.Lock()
	pending := slices.Clone(a.pending)
	a.mu.Unlock()
	for _, q := range pending {
		a.target.Buffers.engine.Completions.Abandon(q.id)
	}
}

// Scatter is the Target.Scatter of answers of type A.
func Scatter[A any](places []Place, answers []byte) {
	for i, answer := range plain.Slice[A](answers) {
		if place := places[len(places)-1-i]; place != nil {
			*(*A)(place) = answer
		}
	}
}

// Answer replies to a batch of queries with the answers that fill puts in out.
func (b *Buffers) Answer(d *dispatch.Delivery, payload []byte, itemSize, answerSize int, fill func(out []byte) error) error {
	n, err := Count(payload, itemSize)
	if err != nil {
		return err
	}
	if limit := b.engine.Settings.MaxPayload; n > limit/answerSize {
		return errs.TooLarge("the reply", n*answerSize, limit)
	}
	out := b.engine.Buffers.Get(n * answerSize)
	defer out.Free()
	clear(out.Bytes)
	if err := fill(out.Bytes); err != nil {
		return err
	}
	return d.Reply(nil, out.Bytes)
}
