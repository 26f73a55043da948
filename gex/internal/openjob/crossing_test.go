package openjob

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
)

// The tests here have a call cross the coming or going of a member.

// holdUp keeps a member from falling idle, and so from ending its Leave, until the result is called.
func (j *job) holdUp(m *member) (release func()) {
	held, release := context.WithCancel(j.ctx)
	m.Go(func(context.Context) error {
		<-held.Done()
		return nil
	})
	return release
}

// beginLeave returns once an observer has the view in which a member leaves. The result ends the leave.
func (j *job) beginLeave(m, observer *member) (end func()) {
	stay, release, left := len(observer.View().Members)-1, j.holdUp(m), make(chan error, 1)
	go func() { left <- m.Leave(j.ctx) }()
	j.awaitView(observer, sized(stay))
	return func() {
		release()
		require.NoError(j, <-left)
	}
}

func TestAMulticastReachesThoseThatStay(t *testing.T) {
	j := newJob(t, "unix")
	got := make(chan int, 4)
	handle := func(m *member) *gex.Handler[int32] {
		return gex.Handle(m.Runtime, "note", func(context.Context, gex.Message[int32]) error { got <- m.Rank(); return nil })
	}
	members := j.form(4)
	note := handle(members[0])
	handle(members[3])
	members[1].crash()
	j.awaitView(members[0], sized(3))
	end := j.beginLeave(members[2], members[0])
	for _, gone := range []int{1, 2} {
		require.ErrorIs(t, note.Multicast(j.ctx, []int{gone, 3}, 0, nil), gex.ErrNotSent)
		_, _, err := members[0].who.Call(j.ctx, 3, struct{}{}, nil) // It follows the note.
		require.NoError(t, err)
		require.Len(t, got, gone)
	}
	end()
}

func TestMappedMemoryOfAMemberThatLeavesTakesNoAccess(t *testing.T) {
	j := newJob(t, "unix")
	j.config.Transport = "auto"
	members := j.form(2)
	segment, err := members[1].Alloc(8)
	require.NoError(t, err)
	if runtime.GOOS == "linux" {
		require.NoError(t, members[0].Map(j.ctx, segment.Ref()))
	}
	require.NoError(t, members[0].Put(j.ctx, segment.Ref(), make([]byte, 8)))
	end := j.beginLeave(members[1], members[0])
	err = members[0].Put(j.ctx, segment.Ref(), make([]byte, 8))
	assert.ErrorIs(t, err, gex.ErrNotSent)
	assert.ErrorIs(t, err, gex.ErrDeparted)
	end()
}

// A lastLook is a context that calls a function when it is first asked, which is after a call or an
// access has found its target willing.
type lastLook struct {
	context.Context
	once func()
}

func (c lastLook) Err() error {
	c.once()
	return c.Context.Err()
}

func TestAnAccessThatCrossesALeaveIsNotSent(t *testing.T) {
	for _, size := range []int{8, 1 << 16} {
		j := newJob(t, "unix")
		members := j.form(2)
		segment, err := members[1].Alloc(size)
		require.NoError(t, err)
		var end func()
		ctx := lastLook{j.ctx, sync.OnceFunc(func() { end = j.beginLeave(members[1], members[0]) })}
		err = members[0].PutV(ctx, segment.Ref().All(), gex.List(make([]byte, size)))
		assert.ErrorIs(t, err, gex.ErrNotSent)
		assert.ErrorIs(t, err, gex.ErrDeparted)
		end()
	}
}

func TestQuiesceFailsAtOnceAfterARestart(t *testing.T) {
	j := newJob(t, "unix")
	members := j.form(2)
	members[1].crash()
	j.join(1)
	defer j.holdUp(members[0])()
	require.ErrorIs(t, members[0].Quiesce(j.ctx), gex.ErrTeamBroken)
	require.NoError(t, j.ctx.Err())
}

func TestATeamFromBeforeJoinIsBrokenOnARankThatReturns(t *testing.T) {
	j := newJob(t, "unix")
	members := j.form(2)
	members[1].crash()
	var team *gex.Team
	j.setUp = func(m *member) {
		var err error
		team, err = m.NewTeam([]int{0, 1})
		require.NoError(t, err)
	}
	j.join(1)
	require.ErrorIs(t, team.Barrier(j.ctx), gex.ErrTeamBroken)
	require.NoError(t, j.ctx.Err())
	require.NoError(t, team.Free())
}

func TestAClientMakesNoSegment(t *testing.T) {
	j := newJob(t, "unix")
	j.serve()
	j.form(1)
	config := j.clientConfig()
	config.Transport = "auto"
	client, err := j.tryDial(j.ctx, config)
	require.NoError(t, err)
	j.hostOf(client)
	_, err = client.Alloc(8)
	require.ErrorIs(t, err, gex.ErrInvalid)
}

func TestAClientGetsTheEndOfAStreamFromAMemberThatLeaves(t *testing.T) {
	eachTransport(t, func(j *job) {
		const streams, messages, size = 64, 24, 8 << 10
		j.serve()
		members := j.form(1)
		start := make(chan struct{})
		gex.HandleStream(members[0].Runtime, "burst", func(ctx context.Context, _ int, s *gex.Stream) (err error) {
			<-start
			for range messages {
				err = errors.Join(err, s.Send(ctx, make([]byte, size)))
			}
			return err
		}, gex.ForClients())
		client := j.dial()
		burst := gex.HandleStream(client.Runtime, "burst", nil)
		var open []*gex.Stream
		for range streams {
			s, err := burst.Open(j.ctx, 0)
			require.NoError(j, err)
			open = append(open, s)
		}
		end := j.beginLeave(members[0], members[0])
		close(start)
		end()
		for _, s := range open {
			for range messages {
				_, err := s.Recv(j.ctx)
				require.NoError(j, err)
			}
			_, err := s.Recv(j.ctx)
			require.ErrorIs(j, err, io.EOF)
		}
	})
}

func TestAClientsCallThatJustMissesItsMemberGoesToTheNext(t *testing.T) {
	j := newJob(t, "unix")
	j.serve()
	members, client := j.form(3), j.dial()
	crossing := func() (ctx context.Context, host int) {
		host, _ = j.hostOf(client)
		downs := client.PeerDown(j.ctx)
		return lastLook{j.ctx, sync.OnceFunc(func() {
			members[host].crash()
			assert.Error(t, <-downs)
		})}, host
	}
	ctx, first := crossing()
	got, _, err := client.echo.Call(ctx, 0, struct{}{}, nil)
	require.NoError(t, err)
	assert.NotEqual(t, first, int(got[0]))

	_, err = client.chat.Open(j.ctx, 0) // The next needs no lookup, which asks the context under a lock.
	require.NoError(t, err)
	ctx, _ = crossing()
	stream, err := client.chat.Open(ctx, 0)
	require.NoError(t, err)
	require.NoError(t, stream.CloseSend())
	_, err = stream.Recv(j.ctx)
	require.ErrorIs(t, err, io.EOF)
}

// A member's death fails the calls to it before the client's routes hear of it.
func TestAClientsCallThatFollowsAFailedOneGoesToTheNextMember(t *testing.T) {
	j := newJob(t, "unix")
	w := j.serve()
	members, client := j.form(3), j.dial()
	first, _ := j.hostOf(client)
	failed, answered := make(chan error, 1), make(chan error, 1)
	require.NoError(t, client.wait.CallAsync(j.ctx, 0, struct{}{}, nil, new(gex.Reply[struct{}]), gex.OnRemote(func(err error) { failed <- err })))
	<-w.begun
	// A lookup asks its context under the routes' lock, which keeps the news from them meanwhile.
	_, _, err := client.private.Call(lastLook{j.ctx, sync.OnceFunc(func() {
		members[first].crash()
		assert.ErrorIs(t, <-failed, gex.ErrOutcomeUnknown)
		go func() {
			_, _, err := client.echo.Call(j.ctx, 0, struct{}{}, nil)
			answered <- err
		}()
		assert.Never(t, func() bool { return len(answered) > 0 }, 50*time.Millisecond, time.Millisecond)
	})}, 0, struct{}{}, nil)
	require.ErrorIs(t, err, gex.ErrNotSent)
	require.NoError(t, <-answered)
}
