package conformance

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/gex/internal/fault"
)

// Rank 1 reads slowly, so rank 0's socket is still full when it hears that rank 1
// has moved to the rings.
func TestRingsReplaceAFullSocket(t *testing.T) {
	needSharedMemory(t)
	var mended atomic.Bool
	run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var heard sequence
		take := gex.Handle(rt, "take", heard.take)
		other := 1 - rt.Rank()
		hooks := fault.Hooks{Step: func(string) error {
			if !mended.Load() {
				return errors.New("not yet")
			}
			return nil
		}}
		if rt.Rank() == 1 {
			hooks.Read = func(n int) int {
				time.Sleep(time.Millisecond)
				return min(n, 64<<10)
			}
		}
		join(t, fault.With(ctx, hooks), rt)
		must(t, rt.Barrier(ctx))
		size := []int{1 << 20, 100}[rt.Rank()]
		for seq, after := 0, 0; after < 2; seq++ {
			p := parcel{seq, size}
			must(t, take.Send(ctx, other, p, p.payload()))
			if rt.Rank() == 0 && seq == 2 {
				mended.Store(true)
				must(t, errorOf(rt.Alloc(8)))
			}
			if rt.Stats().Peers[other].Transport == "shm" {
				after++
			} else if rt.Rank() == 1 {
				time.Sleep(time.Millisecond)
			}
		}
	}, gextest.Config(gex.Config{Transport: "auto", Heartbeat: time.Hour, Limits: gex.Limits{FragmentSize: 1 << 20}}))
}
