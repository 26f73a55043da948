package fifo

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOrderSurvivesGrowthWhileWrapped(t *testing.T) {
	var q Queue[int]
	for i := range 100 {
		q.Push(2 * i)
		q.Push(2*i + 1)
		require.Equal(t, i, q.Pop())
		require.Equal(t, 2*i+1, *q.At(q.Len() - 1))
	}
}
