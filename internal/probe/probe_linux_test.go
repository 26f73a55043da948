package probe

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/activemsg/activemsg/internal/status"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOnlyTheOwnerIsServed(t *testing.T) {
	p := NewPlace(JobName(rand.Text()), 0, 1)
	l, err := listen(p.Addr(), os.Geteuid()+1, func(net.Conn) { t.Error("another user was served") })
	require.NoError(t, err)
	defer l.Close()
	_, err = ask(t.Context(), p, ForStacks)
	assert.Error(t, err)

	err = talk(t.Context(), p.Addr(), os.Geteuid()+1, func(net.Conn) error { return nil })
	assert.ErrorIs(t, err, errStranger, "nor is another user's listener believed")
}

func TestSurvey(t *testing.T) {
	name := JobName(rand.Text())
	mine := func() []Place {
		places, err := Places()
		require.NoError(t, err)
		return slices.DeleteFunc(places, func(p Place) bool { return p.Job != name })
	}
	answer := func(q Question) Answer {
		return Answer{Status: &status.Rank{Program: string(q), Down: map[int]string{2: "it aborted"}}}
	}
	answering, err := Serve(NewPlace(name, 0, 4), answer)
	require.NoError(t, err)
	jobs := Survey(t.Context(), mine(), ForStats, time.Minute)
	require.Len(t, jobs, 1)
	assert.Equal(t, string(ForStats), jobs[0].Program())
	assert.Equal(t, "is gone: it aborted", jobs[0].View.Doing(2))
	assert.Contains(t, jobs[0].View.Doing(3), "is not found")
	answering.Close()

	// Time runs out once rank 0's answer has been taken.
	ctx, expire := context.WithCancel(t.Context())
	defer expire()
	answering, err = listen(NewPlace(name, 0, 4).Addr(), os.Geteuid(), func(c net.Conn) {
		_, _ = c.Read(make([]byte, 1))
		assert.NoError(t, json.NewEncoder(c).Encode(answer(ForStatus)))
		_, _ = io.Copy(io.Discard, c)
		expire()
	})
	require.NoError(t, err)
	silent, err := listen(NewPlace(name, 1, 4).Addr(), os.Geteuid(), func(c net.Conn) { _, _ = io.Copy(io.Discard, c) })
	require.NoError(t, err)
	jobs = Survey(ctx, mine(), ForStatus, time.Minute)
	require.Len(t, jobs, 1)
	assert.Equal(t, string(ForStatus), jobs[0].Program())
	assert.Contains(t, jobs[0].View.Doing(1), "does not answer")

	jobs = Survey(t.Context(), mine()[1:], ForStatus, time.Nanosecond)
	require.Len(t, jobs, 1)
	assert.Contains(t, jobs[0].View.Doing(1), "does not answer")

	stale := mine()
	answering.Close()
	silent.Close()
	assert.Empty(t, mine())
	assert.Empty(t, Survey(context.Background(), stale, ForStatus, time.Minute))
}

func FuzzParsePlace(f *testing.F) {
	f.Add(NewPlace("0a1b2c3d", 2, 4).Addr())
	f.Add(prefix() + "\x1b-0-1-1-A")
	f.Add(prefix() + "ab-0-99999999999-1-A")
	f.Fuzz(func(t *testing.T, addr string) {
		if p, ok := parsePlace(addr); ok {
			assert.Equal(t, addr, p.Addr())
			assert.Equal(t, p.Job, status.Printable(p.Job))
			assert.True(t, 0 <= p.Rank && p.Rank < p.Size && p.Size <= 1<<20)
		}
	})
}
