package plain

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/activemsg/activemsg/internal/errs"
)

func TestCheckNamesThePointer(t *testing.T) {
	type inner struct{ Name string }
	type outer struct {
		N  int
		In [2]inner
	}
	assert.ErrorIs(t, Check[outer](), errs.ErrInvalid)
	assert.ErrorContains(t, Check[outer](), "outer.In[].Name is a string")
	assert.NoError(t, Check[struct{ A [3]complex64 }]())
}

func TestLayoutIgnoresTypeNames(t *testing.T) {
	type id int32
	assert.Equal(t, "struct{A [2]int32}", Layout[struct{ A [2]id }]())
}

func TestViewsRoundTrip(t *testing.T) {
	v := [2]float64{1, 2}
	assert.Equal(t, v, Load[[2]float64](Bytes(&v)))
	assert.Equal(t, v[:], Slice[float64](SliceBytes(v[:])))
}
