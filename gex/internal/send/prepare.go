package send

import (
	"context"
	"fmt"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/xmit"
)

// Prepared is a message that holds its place in its pair's order. One call of
// Commit or Cancel ends it, and its local stage.
type Prepared struct {
	xmit.Prepared
	route *Route
	to    int
	id    completion.ID
}

// Prepare reserves a message with a payload of up to size bytes, at most Inline.
// Every watcher hears once, whatever it returns.
func (r *Route) Prepare(ctx context.Context, to int, header []byte, size int, watchers []completion.Watcher) (Prepared, error) {
	way, head, id, err := r.Begin(ctx, to, size, watchers)
	if err != nil {
		return Prepared{}, err
	}
	m := Prepared{route: r, to: to, id: id}
	if size > r.Inline {
		err = fmt.Errorf("%w: a prepared payload has at most %d bytes, not %d: see RecommendedPayload, or use Send", errs.ErrTooLarge, r.Inline, size)
	} else {
		err = r.Admit(ctx, way, func(spill *xmit.Overflow) (err error) {
			m.Prepared, err = way.Prepare(head, uint64(id), header, size, spill)
			return err
		})
	}
	if err != nil {
		return Prepared{}, m.end(err)
	}
	return m, nil
}

// Commit sends the first n bytes of the payload.
func (m *Prepared) Commit(n int) error { return m.end(m.Prepared.Commit(n)) }

// Cancel gives the message up, for a cause that its watchers hear.
func (m *Prepared) Cancel(cause error) {
	m.Prepared.Cancel()
	_ = m.end(cause) // the caller knows
}

func (m *Prepared) end(cause error) error {
	err := m.route.NotSent(m.to, cause)
	m.route.Router.Completions.Local(m.id, err)
	return err
}
