package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/internal/testport"
)

// A local member runs in the test's process.
type local struct {
	*member
	url   string
	ended chan error
}

// formLocally starts a job whose members call onChange before each write.
func formLocally(t *testing.T, c *checker, size int, onChange func()) []*local {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	addr, joined := testport.Reserve(t), make(chan error, size)
	var members []*local
	for rank := range size {
		rt, err := gex.New(gex.Config{
			Open: true, Rank: rank, Size: size, Addr: addr, Secret: []byte("the secret of a test's job"), Logger: slog.New(slog.DiscardHandler),
		})
		require.NoError(t, err)
		context.AfterFunc(ctx, func() { rt.Abort(ctx.Err()) })
		rt.InterceptHandlers(func(ctx context.Context, call gex.CallInfo) (context.Context, func(error), error) {
			if call.Handler == "change" {
				onChange()
			}
			return ctx, nil, nil
		})
		m := &local{member: newMember(newStore(rt)), ended: make(chan error, 1)}
		server := httptest.NewServer(routes(m.store))
		t.Cleanup(server.Close)
		m.url = server.URL + "/kv/"
		c.add(m.url)
		members = append(members, m)
		go func() {
			joined <- rt.Join(ctx)
			m.ended <- m.run(ctx)
		}()
	}
	for range size {
		require.NoError(t, <-joined)
	}
	return members
}

// Rank 0 leaves, and a member dies as the first, a middle or the last of its keys arrives.
func TestADeathInMidHandover(t *testing.T) {
	for victim, role := range []string{"the sender", "a receiver"} {
		for half := range 3 {
			t.Run(fmt.Sprintf("%s/%d", role, half), func(t *testing.T) {
				c := newChecker(t)
				var untilDeath atomic.Int64
				var doomed atomic.Pointer[gex.Runtime]
				members := formLocally(t, c, 4, func() {
					if untilDeath.Dec() == 0 {
						doomed.Load().Abort(errors.New("it has crashed"))
					}
				})
				c.fill()
				c.withdraw(members[0].url)
				if victim != 0 {
					c.withdraw(members[victim].url)
				}
				doomed.Store(members[victim].rt)
				untilDeath.Store(int64(1 + half*(len(c.keysOf(0, 0, 1, 2, 3))-1)/2))
				// The sender keeps what it has sent until the first barrier, which a receiver
				// that dies before the last key has come never passes.
				c.risking(victim, [][]int{{0, 1, 2, 3}}, func() {
					members[0].leave()
					require.Error(t, <-members[victim].ended)
					if victim != 0 {
						require.NoError(t, <-members[0].ended)
					}
				})

				// No spare copy is left that could bring a deleted key back.
				for _, r := range c.records {
					c.write(r, members[2].url, "DELETE")
				}
				for _, m := range members[victim+1:] {
					assert.Empty(t, m.entries())
					m.leave()
					require.NoError(t, <-m.ended)
				}
			})
		}
	}
}

func TestALateWriteOfADeadMemberIsIgnored(t *testing.T) {
	c := newChecker(t)
	members := formLocally(t, c, 2, func() {})
	c.withdraw(members[1].url)
	members[1].rt.Abort(errors.New("it has crashed"))
	c.fill()
	for _, sender := range []gex.Member{{Rank: 1, Incarnation: 1}, {Rank: 1, Incarnation: 3}} {
		_, _, err := members[0].onChange(t.Context(), gex.Message[update]{
			From: sender.Rank, Incarnation: sender.Incarnation, Header: update{KeyLen: 4}, Payload: []byte("late"),
		})
		require.NoError(t, err)
		_, stored := members[0].entries()["late"]
		assert.Equal(t, sender.Incarnation > 1, stored)
	}
}

func TestARankThatJoinsTakesAFairShareAndMovesNoOtherKey(t *testing.T) {
	const keys = 6000
	ranks := []int{0}
	for _, joiner := range []int{1, 2, 3, 7, 4095} {
		before, taken := slices.Clone(ranks), 0
		ranks = append(ranks, joiner)
		for i := range keys {
			if key := fmt.Sprint("key-", i); ownerAmong(key, ranks) == joiner {
				taken++
			} else {
				require.Equal(t, ownerAmong(key, before), ownerAmong(key, ranks))
			}
		}
		assert.InEpsilon(t, keys/len(ranks), taken, 0.1)
	}
}
