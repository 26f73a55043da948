package send

import (
	"context"
	"slices"

	"github.com/activemsg/activemsg/completion"
	"github.com/activemsg/activemsg/internal/wire"
)

// asyncCall puts a reply where its caller said, and then tells the caller's watchers.
type asyncCall struct {
	request  Request
	route    *Route
	header   []byte
	payload  *[]byte
	watchers []completion.Watcher // of the remote stage
	room     [1]completion.Watcher
}

// CallAsync sends a request as SendAsync does. Before the remote stage ends, the reply's
// header is copied to answer, and its payload replaces what *buf holds.
// One of the watchers is of that stage.
func (r *Route) CallAsync(ctx context.Context, to int, header, payload, answer []byte, buf *[]byte, watchers []completion.Watcher) error {
	c := &asyncCall{route: r, header: answer, payload: buf}
	c.watchers = c.room[:0]
	watchers = slices.DeleteFunc(watchers, func(w completion.Watcher) bool {
		if w.Stage == completion.Remote {
			c.watchers = append(c.watchers, w)
		}
		return w.Stage == completion.Remote
	})
	header, err := c.request.Begin(ctx, r, to, header, len(payload), append(watchers, completion.Watcher{Stage: completion.Remote, Observer: c}))
	if err != nil {
		return err
	}
	// The local stage ends first, so a remote watcher also learns when the payload is free.
	return c.request.Start(header, payload)
}

// Complete implements completion.Observer.
func (c *asyncCall) Complete(r completion.Result) {
	err := replyFault(&r, len(c.header))
	if err == nil {
		copy(c.header, r.Data)
		*c.payload = append((*c.payload)[:0], r.Data[wire.Pad(len(c.header)):]...)
	}
	if r.Release != nil {
		r.Release()
	}
	c.route.Router.Completions.Tell(err, c.watchers...)
}
