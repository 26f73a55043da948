package gex_test

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
)

// alone returns the runtime of a job of one rank, not yet joined.
func alone(t *testing.T) *gex.Runtime {
	rt, err := gex.New(gex.Config{Size: 1, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { rt.Abort(nil) })
	return rt
}

func wantInvalid(t *testing.T, err error, text string) {
	t.Helper()
	require.ErrorIs(t, err, gex.ErrInvalid)
	require.ErrorContains(t, err, text)
}

func TestJoinNamesTheRemedy(t *testing.T) {
	rt := alone(t)
	homeless := gex.Handle[int](rt, "a", nil, gex.On(nil))
	gex.Handle[int](rt, "b", nil).From(nil)
	gex.Handle[string](rt, "c", nil)
	gex.HandleCall[int, []int](rt, "d", nil)
	err := rt.Join(t.Context())
	require.ErrorIs(t, err, gex.ErrInvalid)
	require.Regexp(t, `"a".*endpoint is nil.*\n.*"b".*From.*endpoint is nil.*\n.*"c".*HandleValue.*\n.*"d".*HandleValue`, err)
	wantInvalid(t, homeless.Send(t.Context(), 0, 0, nil), "endpoint is nil")
}

func TestNilArgumentsAreErrors(t *testing.T) {
	rt, ctx := alone(t), t.Context()
	tell := gex.Handle(rt, "tell", func(context.Context, gex.Message[int]) error { return nil })
	ask := gex.HandleCall[int, int](rt, "ask", nil)
	tellValue := gex.HandleValue(rt, "tellValue", gex.JSON[int](), nil)
	askValue := gex.HandleValueCall(rt, "askValue", gex.JSON[int](), gex.JSON[int](), nil)
	require.NoError(t, rt.Join(ctx))

	_, _, asked := ask.From(nil).Call(ctx, 0, 0, nil)
	_, askedValue := askValue.From(nil).Call(ctx, 0, 0)
	for _, err := range []error{
		asked, askedValue, tell.From(nil).Send(ctx, 0, 0, nil), tellValue.From(nil).Send(ctx, 0, 0),
		(*gex.Endpoint)(nil).Do(ctx, func() {}), rt.Quiesce(ctx),
	} {
		wantInvalid(t, err, "endpoint is nil")
	}

	var started gex.Event
	rt.World().Start(ctx, nil, started.Local())
	rt.Go(nil)
	for _, err := range []error{rt.Endpoint("").Do(ctx, nil), started.Wait(ctx), rt.Quiesce(ctx)} {
		wantInvalid(t, err, "function is nil")
	}
	require.NoError(t, tell.Send(ctx, 0, 0, nil))
	require.NoError(t, rt.Close(ctx))
}

func joinWithJSON[T any](t *testing.T) error {
	rt := alone(t)
	gex.HandleValue(rt, "value", gex.JSON[T](), nil)
	return rt.Join(t.Context())
}

func TestJSONRefusesAStructThatItWouldEmpty(t *testing.T) {
	type hidden struct{ _, _ int }
	type shown struct{ N int }
	type tree struct {
		sync.Mutex
		_        hidden
		Skipped  hidden `json:"-"`
		Children []*tree
		Set      map[string]struct{}
		When     time.Time
		Where    netip.Addr
	}
	wantInvalid(t, joinWithJSON[hidden](t), "hidden has no exported field")
	wantInvalid(t, joinWithJSON[map[string][]*hidden](t), "hidden has no exported field")
	wantInvalid(t, joinWithJSON[struct{ Data gex.Ref }](t), "gex.Ref has no exported field, so JSON would send none of it: send it in a header")
	_, err := gex.JSON[struct{ C chan int }]().Append(nil, struct{ C chan int }{})
	require.ErrorContains(t, err, "chan int: tag it")
	require.NoError(t, joinWithJSON[tree](t))
	require.NoError(t, joinWithJSON[struct{ shown }](t))
}
