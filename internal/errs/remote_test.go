package errs

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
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
