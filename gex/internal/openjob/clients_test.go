package openjob

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
)

// A service is what members offer to clients, and a client's means to call it.
type service struct {
	*gex.Runtime
	echo    *gex.Method[struct{}, [2]int64] // answers with the member's rank and the caller's
	wait    *gex.Method[struct{}, struct{}]
	private *gex.Method[struct{}, [2]gex.Member]
	chat    *gex.StreamMethod
}

// waits holds the calls of "wait".
type waits struct {
	begun   chan struct{}
	ended   chan error
	release chan struct{}
}

// serve has the job's members take clients.
func (j *job) serve() waits {
	w := waits{make(chan struct{}, 1024), make(chan error, 1024), make(chan struct{})}
	j.config.ClientSecret = []byte("the secret of a test's clients")
	j.setUp = func(m *member) {
		gex.HandleCall(m.Runtime, "echo", func(_ context.Context, msg gex.Message[struct{}]) ([2]int64, []byte, error) {
			return [2]int64{int64(m.Rank()), int64(msg.From)}, msg.Payload, nil
		}, gex.ForClients())
		gex.HandleCall(m.Runtime, "wait", func(ctx context.Context, _ gex.Message[struct{}]) (none struct{}, _ []byte, _ error) {
			w.begun <- none
			select {
			case <-w.release:
			case <-ctx.Done():
				w.ended <- context.Cause(ctx)
			}
			return none, nil, ctx.Err()
		}, gex.ForClients(), gex.Concurrent(), gex.Cancellable())
		gex.HandleStream(m.Runtime, "chat", func(ctx context.Context, _ int, s *gex.Stream) error {
			for {
				got, err := s.Recv(ctx)
				if errors.Is(err, io.EOF) {
					return nil
				}
				if err := errors.Join(err, s.Send(ctx, got)); err != nil {
					return err
				}
			}
		}, gex.ForClients())
	}
	return w
}

func (j *job) clientConfig() gex.Config {
	c := j.config
	return gex.Config{Client: true, Addr: c.Addr, ClientSecret: c.ClientSecret, Transport: c.Transport, TLS: c.TLS, Logger: c.Logger}
}

func (j *job) tryDial(ctx context.Context, c gex.Config) (*service, error) {
	rt, err := gex.New(c)
	if err != nil {
		return nil, err
	}
	j.Cleanup(func() { rt.Abort(errors.New("the test is over")) })
	return &service{
		Runtime: rt, echo: gex.HandleCall[struct{}, [2]int64](rt, "echo", nil), wait: gex.HandleCall[struct{}, struct{}](rt, "wait", nil),
		private: gex.HandleCall[struct{}, [2]gex.Member](rt, "who", nil), chat: gex.HandleStream(rt, "chat", nil),
	}, rt.Join(ctx)
}

func (j *job) dial() *service {
	j.Helper()
	s, err := j.tryDial(j.ctx, j.clientConfig())
	require.NoError(j, err)
	return s
}

// hostOf returns the rank of a client's member, and the client's number there.
func (j *job) hostOf(s *service) (rank, number int) {
	j.Helper()
	got, _, err := s.echo.Call(j.ctx, 0, struct{}{}, nil)
	require.NoError(j, err)
	return int(got[0]), int(got[1])
}

func TestClientsCallAndStream(t *testing.T) {
	eachTransport(t, func(j *job) {
		j.serve()
		j.config.Limits.Window = 64 << 10 // which is not the clients'
		members := j.form(1)
		client, other := j.dial(), j.dial()
		_, number := j.hostOf(client)
		_, another := j.hostOf(other)
		assert.Negative(j, number)
		assert.NotEqual(j, number, another)
		assert.GreaterOrEqual(j, members[0].Stats().Clients, 2) // A client may hold a second place while it chooses.
		assert.Contains(j, j.Name(), client.Stats().Peers[0].Transport)

		stream, err := client.chat.Open(j.ctx, 0)
		require.NoError(j, err)
		for _, size := range []int{0, 100, 100 << 10, 3 << 20, 16 << 20} {
			sent := bytes.Repeat([]byte{byte(size >> 10)}, size)
			_, got, err := client.echo.Call(j.ctx, 0, struct{}{}, sent)
			require.NoError(j, err)
			require.True(j, bytes.Equal(sent, got), "a call of %d bytes", size)
			require.NoError(j, stream.Send(j.ctx, sent))
			got, err = stream.Recv(j.ctx)
			require.NoError(j, err)
			require.True(j, bytes.Equal(sent, got), "a stream's message of %d bytes", size)
		}
		_, _, err = client.echo.Call(j.ctx, 0, struct{}{}, make([]byte, 16<<20+1))
		require.ErrorIs(j, err, gex.ErrTooLarge)

		require.NoError(j, members[0].Quiesce(j.ctx), "with a client's stream open")
		require.NoError(j, stream.CloseSend())
		_, err = stream.Recv(j.ctx)
		require.ErrorIs(j, err, io.EOF)
		require.NoError(j, client.Close(j.ctx))
		require.NoError(j, members[0].Close(j.ctx), "with a client still there")
	})
}

func TestAClientOnTheMembersHostGetsSharedMemory(t *testing.T) {
	j := newJob(t, "tcp")
	j.serve()
	j.config.Transport, j.config.Limits.MaxClients = "auto", 1
	j.form(1)
	client := j.dial()
	j.hostOf(client)
	assert.Equal(t, "shm", client.Stats().Peers[0].Transport)
}

func TestAClientIsNoMember(t *testing.T) {
	eachTransport(t, func(j *job) {
		w := j.serve()
		members := j.form(2)
		segment, err := members[0].Alloc(8)
		require.NoError(j, err)
		downs, client := members[0].PeerDown(j.ctx), j.dial()

		_, _, err = client.private.Call(j.ctx, 0, struct{}{}, nil)
		require.ErrorIs(j, err, gex.ErrNoHandler)
		require.ErrorContains(j, err, "gex.ForClients")
		for rank := 1; rank < 3; rank++ {
			_, _, err = client.echo.Call(j.ctx, rank, struct{}{}, nil)
			require.ErrorIs(j, err, gex.ErrUnknownRank)
			require.ErrorContains(j, err, "a client calls only rank 0")
		}
		require.ErrorIs(j, client.Put(j.ctx, segment.Ref(), make([]byte, 8)), gex.ErrInvalid)
		require.ErrorIs(j, client.Barrier(j.ctx), gex.ErrInvalid)
		require.ErrorIs(j, client.Quiesce(j.ctx), gex.ErrInvalid)
		_, err = client.Regroup(j.ctx)
		require.ErrorContains(j, err, "a client")
		require.ErrorContains(j, client.Leave(j.ctx), "a client")
		require.ErrorIs(j, gex.Handle[int32](client.Runtime, "note", nil).Send(j.ctx, 0, 0, nil), gex.ErrInvalid)

		asMember := j.configOf(2)
		asMember.Secret, asMember.ClientSecret = j.config.ClientSecret, nil
		_, err = j.tryJoin(asMember)
		require.ErrorIs(j, err, gex.ErrAuth)
		withJobsSecret := j.clientConfig()
		withJobsSecret.ClientSecret = j.config.Secret
		_, err = j.tryDial(j.ctx, withJobsSecret)
		require.ErrorIs(j, err, gex.ErrAuth)

		var call sync.WaitGroup
		call.Go(func() { _, _, _ = client.wait.Call(j.ctx, 0, struct{}{}, nil) })
		<-w.begun
		client.Abort(errors.New("it has crashed"))
		call.Wait()
		require.ErrorContains(j, <-w.ended, "is gone")
		j.together(2, func(i int) error { return members[i].Quiesce(j.ctx) })
		assert.Empty(j, downs)
		assert.Equal(j, uint64(1), members[0].View().Number)
	})
}

func TestClientsAreBounded(t *testing.T) {
	eachTransport(t, func(j *job) {
		w := j.serve()
		j.config.Limits.MaxClients = 2
		j.form(1)
		greedy, modest := j.dial(), j.dial()
		short, cancel := context.WithTimeout(j.ctx, 500*time.Millisecond)
		defer cancel()
		third, err := j.tryDial(short, j.clientConfig())
		require.ErrorIs(j, err, context.DeadlineExceeded)

		var calls sync.WaitGroup
		wait := func(s *service) {
			calls.Go(func() {
				_, _, err := s.wait.Call(j.ctx, 0, struct{}{}, nil)
				assert.NoError(j, err)
			})
			<-w.begun
		}
		for range 256 {
			wait(greedy)
		}
		_, _, err = greedy.wait.Call(j.ctx, 0, struct{}{}, nil)
		require.ErrorIs(j, err, gex.ErrBusy)
		require.ErrorIs(j, err, gex.ErrNotSent)
		wait(modest)
		close(w.release)
		calls.Wait()

		require.NoError(j, greedy.Close(j.ctx))
		require.NoError(j, third.Join(j.ctx))
		j.hostOf(third)
	})
}

func TestAClientMovesOnWhenItsMemberGoes(t *testing.T) {
	eachTransport(t, func(j *job) {
		w := j.serve()
		members, client := j.form(3), j.dial()
		first, _ := j.hostOf(client)

		var callers sync.WaitGroup
		callers.Go(func() {
			_, _, err := client.wait.Call(j.ctx, 0, struct{}{}, nil)
			assert.NoError(j, err, "a call that was accepted")
		})
		<-w.begun
		for range 4 {
			callers.Go(func() {
				for got := [2]int64{int64(first)}; got[0] == int64(first); {
					reply, _, err := client.echo.Call(j.ctx, 0, struct{}{}, nil)
					if !assert.NoError(j, err) {
						return
					}
					got = reply
				}
			})
		}
		left := make(chan error)
		go func() { left <- members[first].Leave(j.ctx) }()
		j.awaitView(members[(first+1)%3], sized(2))
		close(w.release)
		require.NoError(j, <-left)
		callers.Wait()

		second, _ := j.hostOf(client)
		downs := client.PeerDown(j.ctx)
		members[second].crash()
		down := <-downs
		require.ErrorIs(j, down, gex.ErrAborted)
		require.ErrorContains(j, down, "(the member at ")
		third, _ := j.hostOf(client)
		assert.Equal(j, 3, first+second+third)

		members[third].crash()
		require.Error(j, <-downs)
		_, _, err := client.echo.Call(j.ctx, 0, struct{}{}, nil)
		require.ErrorIs(j, err, gex.ErrNotSent)
		require.ErrorContains(j, err, "no member of a running job answers")
	})
}

func TestSecretsRotate(t *testing.T) {
	eachTransport(t, func(j *job) {
		old, next := j.config.Secret, []byte("the next secret of a test's job")
		members := j.form(3)
		for _, step := range [][][]byte{{old, next}, {next, old}, {next}} {
			j.config.Secret, j.config.AcceptedSecrets = step[0], step[1:]
			for rank, m := range members {
				require.NoError(j, m.Leave(j.ctx))
				members[rank] = j.join(rank)
				j.requireInTouch(members...)
			}
		}
		stale := j.configOf(3)
		stale.Secret = old
		_, err := j.tryJoin(stale)
		require.ErrorIs(j, err, gex.ErrAuth)
	})
}
