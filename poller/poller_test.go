package poller

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"
)

type noWork struct{}

func (noWork) Run()     {}
func (noWork) Overdue() {}

// Reading may pass on at any moment of a visit. A poller that missed that would
// be a second reader.
func TestEveryReliefIsNoticed(t *testing.T) {
	var p Poller
	p.ticking.Store(true)
	p.anyReady.Store(true)
	var monitor sync.WaitGroup
	var over atomic.Bool
	reliefs, noticed := 0, 0
	monitor.Go(func() {
		for !over.Load() {
			if word := p.reader.Load(); word&roleMask == inHandler && p.reader.CompareAndSwap(word, poller) {
				reliefs++
			}
		}
	})
	for range 50_000 {
		if !p.work(&Turn{Work: noWork{}}) {
			noticed++
		}
	}
	over.Store(true)
	monitor.Wait()
	require.Equal(t, reliefs, noticed)
}
