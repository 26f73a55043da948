package quiesce

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEndsAfterTwoEqualQuietRounds(t *testing.T) {
	quiet := Counts{Sent: 3, Received: 3, Started: 1}
	script := []Counts{
		{},
		{Sent: 1}, {Sent: 1}, // in flight
		{Sent: 1, Received: 1, Pending: 1}, {Sent: 1, Received: 1, Pending: 1},
		{Sent: 1, Received: 1, Queued: 1}, {Sent: 1, Received: 1, Queued: 1},
		{Sent: 2, Received: 2}, {Sent: 3, Received: 3}, // quiet, but moving
		quiet, quiet,
	}
	last, err := Run(t.Context(), func(context.Context) (next Counts, _ error) {
		next, script = script[0], script[1:]
		return next, nil
	}, func(context.Context, []uint64) error { return nil })
	require.NoError(t, err)
	require.Empty(t, script)
	require.Equal(t, quiet, last)
}
