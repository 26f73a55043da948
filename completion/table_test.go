package completion_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/activemsg/activemsg/completion"
)

const both = completion.Local | completion.Remote

// journal is a table that notes what its watchers hear.
type journal struct {
	*completion.Table
	heard []string
	eased int
}

func newJournal() *journal {
	j := new(journal)
	j.Table = completion.NewTable(completion.Config{
		Peers: 2, SoftLimit: 3, Eased: func() { j.eased++ },
		Defer: func(callback func(error), err error) { callback(err) },
	})
	return j
}

func (j *journal) Complete(r completion.Result) { j.heard = append(j.heard, "reply "+string(r.Data)) }

func (j *journal) watch(stage completion.Stage, name string) completion.Watcher {
	return completion.Watcher{Stage: stage, Callback: func(err error) { j.heard = append(j.heard, fmt.Sprint(name, " ", err)) }}
}

func TestRemoteWaitsForLocalAndEachWatcherHearsOnce(t *testing.T) {
	j := newJournal()
	id := j.Begin(1, both, j.watch(completion.Remote, "remote"), completion.Watcher{Stage: completion.Remote, Observer: j}, j.watch(completion.Local, "local"))
	data := []byte("yes")
	assert.True(t, j.Remote(1, id, completion.Result{Data: data}))
	assert.False(t, j.Remote(1, id, completion.Result{}))
	assert.Empty(t, j.heard)
	clear(data)
	j.Local(id, nil)
	j.Local(id, nil)
	assert.Equal(t, []string{"local <nil>", "remote <nil>", "reply yes"}, j.heard)
	assert.Zero(t, j.Len())
}

func TestStaleAndForgedIDsReachNobody(t *testing.T) {
	j := newJournal()
	old := j.Begin(1, completion.Remote, j.watch(completion.Remote, "old"))
	assert.True(t, j.Abandon(old))
	id := j.Begin(1, completion.Remote, j.watch(completion.Remote, "new"))
	for _, wrong := range []completion.ID{old, 0, id + 1, ^id} {
		assert.False(t, j.Remote(1, wrong, completion.Result{}))
	}
	assert.False(t, j.Remote(0, id, completion.Result{}), "another peer's answer")
	assert.False(t, j.Abandon(old))
	assert.Empty(t, j.heard)
	assert.True(t, j.Awaits(1, id))
}

func TestFailures(t *testing.T) {
	j := newJournal()
	j.Local(j.Begin(0, both, j.watch(completion.Remote, "unsent")), errors.New("refused"))
	j.Begin(0, completion.Remote, j.watch(completion.Remote, "healthy"))
	j.Begin(1, completion.Remote, j.watch(completion.Remote, "sent"))
	sending := j.Begin(1, both, j.watch(completion.Remote, "sending"))
	j.FailPeer(1, errors.New("dead"))
	assert.Equal(t, []string{"unsent refused", "sent dead"}, j.heard)
	j.Local(sending, nil)
	assert.Equal(t, "sending dead", j.heard[2])
	assert.Equal(t, 1, j.Len())
}

func TestSoftLimitIsPerPeer(t *testing.T) {
	j := newJournal()
	var ids []completion.ID
	for range 4 {
		ids = append(ids, j.Begin(1, completion.Local))
	}
	assert.False(t, j.Congested(0))
	j.Local(ids[0], nil)
	assert.True(t, j.Congested(1))
	assert.Zero(t, j.eased)
	j.Local(ids[1], nil)
	assert.False(t, j.Congested(1))
	assert.Equal(t, 1, j.eased)
}
