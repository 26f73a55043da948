package send

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/completion"
)

func TestAPooledCallReleasesItsLargeReplyOnce(t *testing.T) {
	var pool callPool
	first, other := pool.get(), pool.get()
	require.NotSame(t, first, other)
	for _, c := range []*call{first, other} {
		released := 0
		c.Complete(completion.Result{Data: []byte("a large reply"), Release: func() { released++ }})
		require.Equal(t, "a large reply", string(c.large))
		require.Zero(t, released, "the caller has yet to copy it")
		pool.put(c)
		assert.Equal(t, 1, released)
		assert.Nil(t, c.release, "the next caller would release it again")
		assert.False(t, c.isDone())
	}
	assert.Same(t, first, pool.get())
}
