package gather

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestListToStrided(t *testing.T) {
	src := List([][]byte{nil, []byte("a"), {}, []byte("bcdef")})
	flat := make([]byte, 9)
	assert.Equal(t, 4, Read(&src, flat[:4]))
	assert.Equal(t, 2, src.CopyTo(flat[4:]))

	memory := []byte("........")
	dst := Strided(memory, 2, 3, 3)
	assert.Equal(t, 6, Write(&dst, flat))
	assert.Equal(t, "ab.cd.ef", string(memory))
	assert.Zero(t, dst.Len())
}
