package errs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCausesTravelButFatesDoNot(t *testing.T) {
	sent := NotSent(errors.Join(ErrBusy, context.DeadlineExceeded))
	got := Decode(Append(nil, sent))
	assert.EqualError(t, got, sent.Error())
	assert.ErrorIs(t, got, ErrBusy)
	assert.ErrorIs(t, got, context.DeadlineExceeded)
	assert.NotErrorIs(t, got, ErrNotSent)

	assert.Less(t, len(Append(nil, errors.New(strings.Repeat("é", 1<<20)))), maxText+16)
	assert.ErrorIs(t, Decode([]byte{1}), ErrCorrupt)
}

func TestEveryTravellingCauseHasABit(t *testing.T) {
	for _, cause := range travelling {
		assert.ErrorIs(t, Decode(Append(nil, cause)), cause)
	}
}

func TestSentinelsTravelOneByOne(t *testing.T) {
	var list []error
	for i := range maxSentinels {
		list = append(list, fmt.Errorf("error %d", i))
	}
	here, err := NewSentinels(slices.Concat(list, list))
	require.NoError(t, err)
	slices.Reverse(list)
	there, err := NewSentinels(list)
	require.NoError(t, err)
	for _, sent := range list {
		got := there.Decode(here.Append(nil, sent))
		assert.Equal(t, []error{sent}, slices.DeleteFunc(slices.Clone(list), func(s error) bool { return !errors.Is(got, s) }))
	}
	for n := range 1 + digestSize + 4 {
		assert.ErrorIs(t, there.Decode(here.Append(nil, list[0])[:n]), ErrCorrupt)
	}
	assert.ErrorIs(t, Sentinels{list[5]}.Decode(here.Append(nil, list[5])), list[5], "the lists need not be the same")
	assert.EqualError(t, Sentinels(nil).Decode(here.Append(nil, list[0])), list[0].Error())

	for want, bad := range map[string][]error{
		"is nil":      {nil},
		"the fate":    {NotSent(ErrBusy)},
		"reword one":  {errors.New("same"), errors.New("same")},
		"limit is 64": append(list, errors.New("one more")),
	} {
		_, err := NewSentinels(bad)
		assert.ErrorIs(t, err, ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}
