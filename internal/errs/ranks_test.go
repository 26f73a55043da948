package errs

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRanks(t *testing.T) {
	assert.Equal(t, "no rank", Ranks(nil))
	assert.Equal(t, "rank 5", Ranks([]int{5, 5}))
	assert.Equal(t, "ranks 0-4, 6, 7", Ranks([]int{7, 6, 0, 1, 2, 3, 4}))
}
