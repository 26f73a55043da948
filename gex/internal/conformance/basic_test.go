package conformance

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
)

func TestEveryRankReachesEveryRank(t *testing.T) {
	everywhere(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		heard := map[int]string{}
		greet := gex.Handle(rt, "greet", func(_ context.Context, m gex.Message[int32]) error {
			heard[m.From] += string(m.Header) + string(m.Payload)
			return nil
		})
		require.NoError(t, rt.Join(ctx))
		for to := range rt.Size() {
			require.NoError(t, greet.Send(ctx, to, 'a'+int32(rt.Rank()), []byte("!")))
		}
		require.NoError(t, rt.Quiesce(ctx))
		require.Equal(t, map[int]string{0: "a!", 1: "b!", 2: "c!"}, heard)
	})
}
