package openjob

import (
	"errors"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/internal/testport"
)

// These mostly sleep, so they all run at once.
func TestSilence(t *testing.T) {
	t.Parallel()
	var all sync.WaitGroup
	for name, test := range map[string]func(*fleet){
		"a paused member returns":         func(f *fleet) { expel(f, 1, 0) },
		"a paused leader returns":         func(f *fleet) { expel(f, 0, heartbeat/2) },
		"a paused member is replaced":     replaceSilentMember,
		"a minority admits nobody":        applyToMinority,
		"a silent client is dropped":      dropSilentClient,
		"a client leaves a silent member": leaveSilentMember,
	} {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				eachFleet(t, func(f *fleet) {
					f.config.Heartbeat = heartbeat
					test(f)
				})
			})
		})
	}
	all.Wait()
}

// expel pauses a member until the others have gone on without it, and then for some more time.
func expel(f *fleet, victim int, more time.Duration) {
	all := f.launch(3)
	p := all[victim]
	p.pause()
	time.Sleep(heartbeat*3/2 + more)
	f.settle(slices.Delete(slices.Clone(all), victim, victim+1)...)
	p.resume()
	f.await("it to learn that it was expelled", func() bool { return p.losses != nil })
	f.settle(all...)
	f.dismiss(all...)
	assert.Len(f, p.selves, 2)
	assert.Contains(f, p.losses[0], "expelled true")
}

// replaceSilentMember wakes a rank's old process, with all its work under way, beside the new one.
func replaceSilentMember(f *fleet) {
	f.env = append(f.env, "LOAD=1", "ONCE=1")
	all := f.launch(3)
	old := all[1]
	old.pause()
	if f.ports != nil {
		f.ports[1] = testport.Reserve(f.T)
	}
	all[1] = f.start(1)
	f.settle(all...)
	old.resume()
	old.awaitExit()
	f.settle(all...)
	f.dismiss(all...)
	assert.Contains(f, old.losses[0], "expelled true")
}

func applyToMinority(f *fleet) {
	all := f.launch(3)
	f.update(func() { all[2].doomed = true })
	all[0].pause()
	all[1].pause()
	applicant := f.start(3)
	f.await("the minority to give up", func() bool { return all[2].losses != nil })
	f.update(func() {
		assert.Contains(f, all[2].losses[0], "no majority true")
		assert.Empty(f, applicant.selves)
		assert.Len(f, f.views, 1)
	})
}

func dropSilentClient(f *fleet) {
	w := f.serve()
	m := f.form(1)[0]
	client := program("client", f.environment(-1)...)
	client.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(f, client.Start())
	defer func() { _ = client.Process.Kill() }() // It has exited, unless the test fails.
	<-w.begun
	pause(f.T, client.Process)
	require.ErrorIs(f, <-w.ended, gex.ErrSilent)
	require.NoError(f, client.Process.Signal(syscall.SIGCONT))
	require.NoError(f, client.Wait())
	assert.Equal(f, uint64(1), m.View().Number)
}

func leaveSilentMember(f *fleet) {
	all := f.launch(3)
	client, err := f.visit()
	require.NoError(f, err)
	defer client.Abort(errors.New("the test is over"))
	host := func() int {
		require.NoError(f, client.send(f.ctx, gex.Member{}, byCall))
		for i := f.ledger.used.Load() - 1; ; i-- {
			if e := &f.ledger.entries[i]; e.sender.Load() == 0 {
				return unpack(e.handler.Load()).Rank
			}
		}
	}
	first := host()
	all[first].pause()
	err = client.send(f.ctx, gex.Member{}, byCall)
	require.ErrorIs(f, err, gex.ErrSilent)
	require.ErrorIs(f, err, gex.ErrOutcomeUnknown)
	assert.NotEqual(f, first, host())
}
