// Package job holds what the ranks of a job do together, on top of the layers
// that it joins: it keeps a program's teams and the order of their started
// collectives, shrinks them, and ends phases and the job itself.
package job

import (
	"sync"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex/internal/collective"
	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/member"
	"github.com/activemsg/activemsg/gex/internal/rma"
	"github.com/activemsg/activemsg/gex/internal/watchdog"
	"github.com/activemsg/activemsg/internal/mesh"
)

// Layers are the parts of a rank.
type Layers struct {
	Engine   *engine.Engine
	Memory   *rma.Memory
	Teams    *collective.Node
	Member   *member.Layer
	Watchdog *watchdog.Watchdog
}

// A Job is one rank's part in a job.
type Job struct {
	Layers
	World *Team

	mu      sync.Mutex // guards changes of current, and each membership's quiescing
	current atomic.Pointer[membership]
	closing atomic.Bool
	// regrouped is the team that Regroup has formed, until a call returns it.
	regrouped atomic.Pointer[Team]
}

// New returns the job of all ranks.
func New(layers Layers) (*Job, error) {
	all := make([]int, layers.Engine.Size())
	for r := range all {
		all[r] = r
	}
	core, err := layers.Teams.NewTeam(collective.WorldID, "the world", all)
	if err != nil {
		return nil, err
	}
	core.UseMailboxes()
	if mesh.AllowsRings(layers.Engine.Settings.Transport) {
		core.OpenDirectly()
	}
	j := &Job{Layers: layers}
	j.World = &Team{Core: core, job: j}
	j.attachViews()
	return j, j.moveTo(j.World)
}
