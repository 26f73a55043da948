package conformance

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
)

func TestSentinelsKeepTheirIdentity(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		// Each rank has its own, as a process would, and lists them in its own order.
		own := []error{errors.New("missing"), errors.New("locked"), errors.New("unlisted")}
		listed := gex.Sentinels(own[rt.Rank()], own[1-rt.Rank()])
		fail := func(i int) error { return fmt.Errorf("key 7: %w: %w", own[i], gex.ErrBusy) }
		tell := gex.Handle(rt, "tell", func(_ context.Context, m gex.Message[int]) error { return fail(m.Header) }, listed)
		ask := gex.HandleValueCall(rt, "ask", gex.JSON[int](), gex.JSON[int](), func(_ context.Context, _, i int) (int, error) { return 0, fail(i) }, listed)
		relay := gex.HandleCall(rt, "relay", func(ctx context.Context, m gex.Message[int]) (int, []byte, error) {
			_, err := ask.Call(ctx, m.From, m.Header)
			return 0, nil, err
		}, gex.Concurrent(), gex.Sentinels(own[0]), gex.Sentinels(own[1]))
		join(t, ctx, rt)

		for to := range rt.Size() {
			for i := range own {
				var done gex.Event
				must(t, tell.SendAsync(ctx, to, i, nil, done.Remote()))
				_, asked := ask.Call(ctx, to, i)
				_, _, relayed := relay.Call(ctx, to, i, nil)
				for _, err := range []error{done.Wait(ctx), asked, relayed} {
					require.ErrorAs(t, err, new(*gex.RemoteError))
					require.ErrorContains(t, err, fail(i).Error())
					require.ErrorIs(t, err, gex.ErrBusy)
					for j, sentinel := range own {
						require.Equal(t, j == i && i < 2, errors.Is(err, sentinel), "%v against %v", err, sentinel)
					}
				}
			}
		}
	})
}

func TestJoinChecksSentinels(t *testing.T) {
	run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		if rt.Rank() == 0 {
			gex.Handle(rt, "get", ignore[int], gex.Sentinels(errors.New("missing")))
		} else {
			gex.Handle[int](rt, "get", nil)
		}
		err := rt.Join(ctx)
		require.ErrorIs(t, err, gex.ErrMismatch)
		require.ErrorContains(t, err, `with the sentinels ["missing"] on rank 0`)
	})
	run(t, 1, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		gex.Handle(rt, "get", ignore[int], gex.Sentinels(nil))
		require.ErrorIs(t, rt.Join(ctx), gex.ErrInvalid)
	})
}
