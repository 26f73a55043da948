package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/gex/internal/send"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/outbuf"
)

// A Writer belongs to one goroutine, for the length of Run.
type Writer struct {
	// Cursors has one for each rank, and is nil once the writer has ended. So a
	// late use takes the slow path, and cannot reach a state that another has by then.
	Cursors []Cursor
	*state
	target *Target
	errs   []error
	failed []int // the rank of each error
	sent   bool  // some batch has left
}

// A Cursor is the batch that a writer is filling for one rank.
type Cursor struct {
	// Next counts up to 0, at which there is no room. It is the index of the last item
	// added, counted from Last.
	Next int
	Last unsafe.Pointer // the room of a full batch's last item
	// Places has where a query's answers go, by the negated index: so the last item's is first.
	Places []Place
	*draft
}

// Full stands for the cursor of a rank that has none. It is never written.
var Full Cursor

// draft is the memory of an open batch.
type draft struct {
	buf    *outbuf.Buf
	record []byte // in buf: room for the head and the id, and then the items
}

// state is the part of a writer that is used again.
type state struct {
	ctx      context.Context
	supply   *supply
	capacity int // of a batch, in items
	start    int // of the items in a record
	table    []Cursor
	open     []int // the ranks that have a draft
	spare    []*draft
	acks     *acks
	answers  *answers
}

// maxErrors bounds the ranks for which a writer keeps an error.
const maxErrors = 8

// Run has f use the writer, and then sends what is left. For a query it also waits for the
// answers. Each watcher hears once, of all the batches.
func (w *Writer) Run(ctx context.Context, t *Target, watchers []completion.Watcher, f func() error) (err error) {
	e := t.Buffers.engine
	if t.Fault != nil { // an item that is too large would overrun its buffer
		err = errs.Failed(fmt.Sprintf("%q", t.Route.Handler.Name), errs.NotSent(t.Fault))
		e.Completions.Tell(err, watchers...)
		return err
	}
	w.begin(ctx, t, watchers)
	if !e.MustNotWait() { // a handler counts as work already
		e.Dispatcher.BeginWriter()
		defer e.Dispatcher.EndWriter()
	}
	returned := false
	defer func() {
		if !returned {
			err = w.outcome(errs.NotSent(errs.ErrPanic))
		}
		w.end(err)
	}()
	own := f()
	returned = true
	if errors.Is(own, errs.ErrNotSent) { // Only the writer can say that of all its items.
		own = errs.WithoutFate(own)
	}
	w.Flush()
	if w.answers != nil {
		if err := w.answers.await(ctx, 0); err != nil {
			own = errors.Join(own, errs.Failed("Ask", errs.OutcomeUnknown(err)))
		}
	}
	return errors.Join(own, w.Err())
}

func (w *Writer) begin(ctx context.Context, t *Target, watchers []completion.Watcher) {
	b := t.Buffers
	s, _ := b.states.Get().(*state)
	if s == nil || len(s.table) < b.engine.Size() {
		s = &state{table: make([]Cursor, b.engine.Size())}
	}
	s.ctx, s.supply, s.start = ctx, b.supplyFor(t.ItemSize), wire.HeadSize
	s.capacity = t.capacity(s.supply)
	s.acks = newAcks(b.engine.Completions, watchers)
	if t.AnswerSize > 0 {
		s.answers = &answers{target: t, most: 2 * s.supply.most}
	}
	if s.answers != nil || s.acks.wanted() {
		s.start += 8
	}
	w.Cursors, w.state, w.target = s.table, s, t
}

func (w *Writer) end(err error) {
	s := w.state
	for _, to := range s.open { // only after a panic
		w.release(&s.table[to])
	}
	s.answers.abandon()
	s.acks.end(err, w.sent)
	s.ctx, s.open, s.acks, s.answers = nil, s.open[:0], nil, nil
	w.Cursors, w.state = nil, nil
	w.target.Buffers.states.Put(s)
}

// MakeRoom returns a cursor for a rank that has room. If the item cannot be sent, that is one
// which leads nowhere. It takes the item's size, since nothing has checked a zero Writer's.
func MakeRoom(w *Writer, to int, size uintptr) *Cursor {
	if !w.accepts(to) {
		return &Cursor{Next: -1, Last: unsafe.Pointer(&make([]uint64, size/8+1)[0]), Places: make([]Place, 1)}
	}
	return w.renew(to)
}

// accepts says whether items may be added for a rank, and if not, notes why.
func (w *Writer) accepts(to int) bool {
	switch {
	case w.state == nil:
		w.usedLate()
	case uint(to) >= uint(len(w.Cursors)):
		w.fail(to, w.target.Route.NotSent(to, cmp.Or(w.target.Buffers.engine.Directory.Check(to), errNewRank)))
	default:
		return true
	}
	return false
}

var errNewRank = fmt.Errorf("%w: the job has grown to it since this writer began; use a new one", errs.ErrUnknownRank)

// usedLate also reports the mistake, since the caller that would have seen it has gone.
func (w *Writer) usedLate() {
	const late = -1 << 62
	if slices.Contains(w.failed, late) {
		return
	}
	err := errs.NotSent(fmt.Errorf("%w: a writer was used after its function had returned, or was not made by Write or Ask: use only the one that the function is given, until it returns", errs.ErrInvalid))
	w.errs, w.failed = append(w.errs, err), append(w.failed, late)
	if w.target != nil {
		w.target.Buffers.engine.Report(fmt.Errorf("an item for %q: %w", w.target.Route.Handler.Name, err))
	}
}

// renew sends a rank's batch, if it has one, and begins another.
func (w *Writer) renew(to int) *Cursor {
	c, t := &w.Cursors[to], w.target
	switch {
	case c.draft != nil:
		w.send(to)
	case len(w.open) == w.supply.most:
		w.Flush()
		fallthrough
	default:
		w.open = append(w.open, to)
	}
	d := w.newDraft()
	*c = Cursor{Next: -w.capacity, Last: unsafe.Pointer(&d.record[w.start+(w.capacity-1)*t.ItemSize]), draft: d}
	if w.answers != nil {
		c.Places = w.answers.newPlaces(w.capacity)
	}
	return c
}

func (w *Writer) newDraft() (d *draft) {
	if last := len(w.spare) - 1; last >= 0 {
		d, w.spare = w.spare[last], w.spare[:last]
	} else {
		d = new(draft)
	}
	d.buf = w.supply.pool.Get()
	d.record = d.buf.Append(w.supply.size)
	return d
}

func (w *Writer) release(c *Cursor) {
	if c.draft == nil {
		return
	}
	if c.buf != nil {
		c.buf.Close()
	}
	*c.draft = draft{}
	w.spare = append(w.spare, c.draft)
	*c = Cursor{}
}

// AddSlice adds n items that are to stay in one batch.
func (w *Writer) AddSlice(to, n int, items []byte) {
	if n == 0 || !w.accepts(to) {
		return
	}
	c := &w.Cursors[to]
	if n > w.capacity {
		if c.draft != nil {
			w.renew(to) // what was added before keeps its place
		}
		w.note(to, w.sendLarge(to, items))
		return
	}
	if n > -c.Next {
		w.renew(to)
	}
	copy(c.record[w.start+(w.capacity+c.Next)*w.target.ItemSize:], items)
	c.Next += n
}

func (w *Writer) sendLarge(to int, items []byte) error {
	m, err := w.acks.begin(w.ctx, w.target.Route, to, len(items))
	if err != nil {
		return err
	}
	return m.Start(w.ctx, nil, gather.Slice(items), false)
}

// Flush sends every batch that has been begun.
func (w *Writer) Flush() {
	if w.state == nil {
		w.usedLate()
		return
	}
	for _, to := range w.open {
		w.send(to)
	}
	w.open = w.open[:0]
}

// send commits a rank's batch. One that fills less than half of its buffer is copied, so
// that what credit admits also bounds the buffers. So is one too small for a write of its own.
func (w *Writer) send(to int) {
	c, n := &w.Cursors[to], w.capacity+w.Cursors[to].Next
	defer w.release(c)
	if n == 0 {
		return
	}
	record := c.record[:w.start+n*w.target.ItemSize]
	m, err := w.message(to, n, c.Places)
	switch {
	case err != nil:
	case 2*len(record) < max(len(c.record), roomyBuffer):
		err = m.End(m.Enqueue(w.ctx, nil, gather.Slice(record[w.start:])))
	default:
		err = m.End(w.commit(&m, c.draft, record))
	}
	w.note(to, err)
}

// note records how a message's sending has ended.
func (w *Writer) note(to int, err error) {
	w.sent = w.sent || err == nil
	w.fail(to, err)
}

func (w *Writer) message(to, n int, places []Place) (send.Message, error) {
	if w.answers != nil {
		return w.answers.begin(w.ctx, to, places, n)
	}
	return w.acks.begin(w.ctx, w.target.Route, to, n*w.target.ItemSize)
}

func (w *Writer) commit(m *send.Message, d *draft, record []byte) error {
	err := m.EnqueueBuffer(w.ctx, d.buf, record)
	if err == nil {
		d.buf = nil
	}
	return err
}

// fail keeps the first error for a rank.
func (w *Writer) fail(to int, err error) {
	if err != nil && len(w.errs) < maxErrors && !slices.Contains(w.failed, to) {
		w.errs, w.failed = append(w.errs, err), append(w.failed, to)
	}
}

// Err returns the first error for each of a few ranks.
func (w *Writer) Err() error {
	if w.state != nil && w.answers != nil {
		w.answers.takeErrors(w.fail)
	}
	for i, err := range w.errs {
		w.errs[i] = w.outcome(err)
	}
	return errors.Join(w.errs...)
}

// outcome makes the error of some items that of the whole writer.
func (w *Writer) outcome(err error) error {
	if w.sent {
		return errs.PartlySent(err)
	}
	return err
}
