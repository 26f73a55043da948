package gex

import (
	"context"

	"github.com/activemsg/activemsg/internal/errs"
)

// Causes that come of a failure, to match with errors.Is.
var (
	// ErrSilent: in a PeerError, nothing came from the peer for Config.Heartbeat.
	ErrSilent = errs.ErrSilent
	// ErrExpelled: in a PeerError, the peer has declared this rank dead.
	ErrExpelled = errs.ErrExpelled
	// ErrNoMajority: too few ranks are left for Team.Shrink.
	ErrNoMajority = errs.ErrNoMajority
)

// PeerDown returns a channel that gets one error for each rank of the job that
// dies, aborts or leaves before the job is done, starting with those that
// already have. The runtime never waits for the channel's reader, and drops
// nothing. The channel is closed when ctx ends or the runtime closes.
func (rt *Runtime) PeerDown(ctx context.Context) <-chan *PeerError { return rt.member.Subscribe(ctx) }
