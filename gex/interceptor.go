package gex

import (
	"context"

	"github.com/activemsg/activemsg/gex/internal/intercept"
)

// CallInfo describes a call or stream to an [Interceptor].
type CallInfo struct {
	Handler string
	// Peer is the rank at the other end.
	Peer int
	// Stream says that it is a stream.
	Stream bool
}

// An Interceptor sees each call and stream begin and end on one side. It returns the context
// with which the call goes on, and a function, or nil, that is then called once with the
// outcome. If it returns an error instead, the handler does not run, and the caller gets that
// error, which also matches ErrNotSent. Its panic fails the call with ErrPanic.
//
// It is called from many goroutines at once, and like a plain handler it must not wait.
// Neither must the function that it returns. Messages, batches and queries are not intercepted.
type Interceptor func(ctx context.Context, call CallInfo) (_ context.Context, end func(error), _ error)

// InterceptCalls adds an interceptor to the calls that this rank makes and the streams that
// it opens from now on. Interceptors begin in the order added, and end in the reverse order.
// For CallAsync and streams, end is a completion's callback: see [OnRemote]. So Event.Wait or
// Recv may return before it has run. Quiesce and Close wait for it.
func (rt *Runtime) InterceptCalls(f Interceptor) { f.addTo(&rt.engine.Router.Interceptors) }

// InterceptHandlers is InterceptCalls for the calls and streams that this rank serves. end is
// called just before the answer leaves. Add the interceptor before Join to see the first calls.
//
// It does not see a call that is refused before that point: one whose caller has left (see
// [Cancellable]), that finds no handler, or that a concurrent handler's limits turn away.
// Abort waits for no interceptor, so the end of a call that is open may run after it returns.
func (rt *Runtime) InterceptHandlers(f Interceptor) { f.addTo(&rt.engine.Dispatcher.Interceptors) }

func (f Interceptor) addTo(chain *intercept.Chain) {
	if f != nil {
		chain.Add(func(ctx context.Context, call intercept.Info) (context.Context, func(error), error) {
			return f(ctx, CallInfo(call))
		})
	}
}
