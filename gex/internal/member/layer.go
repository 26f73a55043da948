package member

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/wait"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

// A Layer is a Member attached to an engine.
type Layer struct {
	*Member
	subscriptions
}

// Attach adds membership to an engine that has not joined.
func Attach(e *engine.Engine) *Layer {
	l := &Layer{Member: New(e.Rank, e.Size(), e.Settings.Heartbeat, &engineNetwork{e, map[int]uint64{}})}
	l.init(e.Context, e.Size())
	e.Peers.OnBackgroundRecord(wire.MemberKinds, func(from int, _ wire.Head, body []byte) error { return l.Receive(from, body) })
	e.Peers.OnDown(func(down *errs.PeerError, clean bool) {
		if down.Rank != e.Rank {
			l.Down(down.Rank, classify(down.Err, clean), down.Err)
		}
		if !clean {
			l.publish(down)
		}
	})
	// Join waits for the links, or a rank that closes at once could seem to have died.
	start := sync.OnceValue(l.Start)
	e.OnJoin(func(ctx context.Context) error {
		for _, rank := range start() {
			err := e.Wait(ctx, &e.Progress, wait.Reason{What: "a connection", Rank: rank}, func() bool { return e.Peers.Get(rank).State() >= peer.Up })
			if err != nil {
				return fmt.Errorf("connecting to rank %d: %w", rank, explain(e, rank, err))
			}
			// A death is the program's to survive, but not a link that the settings rule out.
			if down := e.Down(rank); down != nil && errors.Is(down, errs.ErrConfig) {
				return down
			}
		}
		return nil
	})
	e.OnStop(l.Close)
	return l
}

func classify(cause error, clean bool) Fate {
	switch {
	case clean:
		return Finished
	case errors.Is(cause, errs.ErrAborted), errors.Is(cause, errs.ErrDeparted), errors.Is(cause, mesh.ErrGone):
		return Exited
	case errors.Is(cause, errs.ErrExpelled):
		return Accuser
	case errors.Is(cause, errs.ErrCorrupt), errors.Is(cause, errs.ErrSilent):
		return Rejected
	}
	return Broken
}

func explain(e *engine.Engine, rank int, err error) error {
	if obstacle := e.Mesh.Obstacle(rank); obstacle != nil {
		return fmt.Errorf("%w; the last dial failed: %s", err, obstacle.Error())
	}
	return err
}

type engineNetwork struct {
	e     *engine.Engine
	heard map[int]uint64 // bytes from each contact at the last visit
}

func (n *engineNetwork) Send(rank int, record []byte) {
	_ = n.e.Outbox(rank).Post(wire.NewHead(wire.MemberKinds, 0), record, nil, xmit.Adaptive) // fails only if rank is down
}

func (n *engineNetwork) Contacts(visit func(rank int, heard bool)) {
	for rank, p := range n.e.Peers.All() {
		if state := p.State(); (state == peer.Connecting || state == peer.Up) && rank != n.e.Rank {
			heard := p.Outbox.Heard.Load()
			visit(rank, heard != n.heard[rank])
			n.heard[rank] = heard
		}
	}
}

func (n *engineNetwork) Linked(rank int) bool { return n.e.Peers.Get(rank).Path().Transport != "" }

func (n *engineNetwork) Fail(rank int, err error) {
	if errors.Is(err, errs.ErrSilent) {
		err = explain(n.e, rank, err)
	}
	n.e.Peers.Fail(rank, err)
}

func (n *engineNetwork) Gone(ctx context.Context, rank int) bool {
	return errors.Is(n.e.Mesh.Check(ctx, rank), mesh.ErrGone)
}
