package byrank

import (
	"maps"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGrowingLosesNoValueAndMakesNoneTwice(t *testing.T) {
	const ranks = 1000
	var table Table[int]
	assert.Nil(t, table.Get(0))
	made := 0 // Renew runs one create at a time
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for rank := range ranks {
				assert.Equal(t, rank, *table.Renew(rank, func(*int) bool { return true }, func() *int { made++; return &rank }))
			}
		})
	}
	all.Wait()
	assert.Equal(t, ranks, made)

	table.Set(7, nil)
	assert.Len(t, maps.Collect(table.All()), ranks-1)
	for _, rank := range []int{-1, 7, ranks, 1 << 40} {
		assert.Nil(t, table.Get(rank))
	}
}
