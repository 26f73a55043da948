package gex

import (
	"github.com/activemsg/activemsg/gex/internal/dispatch"
)

// A HandlerOption changes how a handler is registered.
type HandlerOption struct{ apply func(*dispatch.Handler) }

// On puts a handler on an endpoint other than the default one.
func On(e *Endpoint) HandlerOption {
	return HandlerOption{func(h *dispatch.Handler) { h.Endpoint = e.inner }}
}

// Concurrent makes a handler run on a goroutine of its own for each message, so
// that it may wait, and make calls. A call's deadline reaches its context.
//
// At Limits.MaxConcurrent or MaxConcurrentBytes the endpoint waits for handlers
// to end, which slows the senders. If none ends for a second, further messages
// are refused: their senders get ErrBusy, at the latest from Quiesce or Close.
func Concurrent() HandlerOption {
	return HandlerOption{func(h *dispatch.Handler) { h.Concurrent = true }}
}
