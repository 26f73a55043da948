// Package gex is an active-message runtime: a message names a handler, which
// runs at the message's target.
//
// A job is a set of processes, its ranks, numbered from 0. Each makes a
// [Runtime] with [New], registers its handlers, and calls [Runtime.Join]. From
// then on any goroutine may send, and handlers may still be added and freed.
// [Runtime.Close] returns once every message of the job has been handled. The command
// gexrun starts a job on one host, and package gextest runs one inside a test.
//
//   - Messages: [Handle], then [Handler.Send] and its relatives.
//   - Calls: [HandleCall], then [Method.Call].
//   - Many small items: [HandleBatch] and [HandleQuery]. Package dist has containers built on them.
//   - Services: [Cancellable], [HandleDeferredCall], [HandleStream], [WithMetadata] and [Interceptor].
//   - Go values with strings and slices: [HandleValue] and [HandleValueCall].
//   - Remote memory: [Runtime.Alloc], [Runtime.Put] and [Runtime.Get].
//   - Collectives: [Team], [AllReduce] and its relatives.
//   - Phases and failure: [Runtime.Quiesce], [Runtime.PeerDown] and [Team.Shrink].
//   - Ranks that restart, join and leave: Config.Open, [Runtime.Views], [Runtime.Regroup] and [Runtime.Leave].
//   - Processes outside the job: Config.Client with [ForClients], and Config.Worker.
//
// In names, Async means that completions report the outcome (see [Event]), V that
// the data is a list or strided blocks, and Varying that the members' lengths differ.
//
// A handler is plain unless it is [Concurrent]. The plain handlers of an
// [Endpoint] run one at a time and must not wait: their sends never do, and any
// other call that would wait fails with [ErrWouldDeadlock].
package gex
