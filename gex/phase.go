package gex

import (
	"context"

	"github.com/activemsg/activemsg/internal/errs"
)

// Barrier is [Team.Barrier] for the ranks of the job: all of them, or the team from the
// latest [Runtime.Regroup], or [Team.Shrink] of the whole job.
func (rt *Runtime) Barrier(ctx context.Context) error { return barrier(ctx, rt.job.Current()) }

// Quiesce is called by every rank, and returns when the job has nothing left to
// do: every message is handled, every completion has fired, and every handler
// and goroutine started with Go has returned. So has every Write and Ask, and every
// stream and deferred call has ended. Other goroutines must not send
// meanwhile. It also returns this rank's errors that no caller waited for.
//
// When it returns on one rank, another may already be sending for the next phase.
//
// If ctx ends first, the others may still succeed. The next Quiesce continues this
// one, and has the same outcome as theirs; Close may also follow. Work that is started
// between the two calls is waited for, unless the job had already fallen quiet: then
// it belongs to the next phase. Check each call's error, since one that times out also
// returns the errors that no caller waited for. While one goroutine is in Quiesce or
// Close, another's Quiesce fails with ErrInvalid.
func (rt *Runtime) Quiesce(ctx context.Context) error {
	return errs.Failed("Quiesce", rt.job.Quiesce(ctx))
}

// Close quiesces with the other ranks, and then leaves the job and frees the
// runtime. If it cannot quiesce, because ctx ends or a rank is down, it leaves
// all the same, and the peers see a departure. Closing again only waits for
// the first call. Before Join it only frees the runtime. A client waits only for its
// own work, and on a member that joined later and has not regrouped, Close is [Runtime.Leave].
//
// A process that exits without Close loses the messages that are under way.
func (rt *Runtime) Close(ctx context.Context) error { return errs.Failed("Close", rt.job.Close(ctx)) }

// Abort tells the peers why this rank gives up, frees the runtime and returns.
// Their waits on this rank fail with a PeerError that matches ErrAborted and
// holds reason's text. It waits for no handler, and may be called from one.
//
// Messages that Send has accepted may be lost, if they have not left this process. A
// [Runtime.Flush] first prevents that. Over TCP the peer must also keep reading, since
// Abort waits only a quarter of a second before it closes the connection.
func (rt *Runtime) Abort(reason error) { rt.job.Abort(reason) }
