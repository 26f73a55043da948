package conformance

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

// The race detector also checks that no buffer is used after it was given back.
func TestEveryAccessCompletesOnceWhenEitherRankAborts(t *testing.T) {
	const room = 40 << 10
	eachStrategy(t, func(t *testing.T, strategy string) {
		for round := range scale(2, 20) {
			cfg := gex.Config{Long: strategy, Lanes: 2, Heartbeat: time.Hour, Limits: gex.Limits{FragmentSize: 8 << 10}}
			runRig(t, rigConfig{Config: cfg, options: []gextest.Option{gextest.MayFail(0, 1)}}, func(r *rig) {
				s := r.expose(6 * room)
				r.b.handle(ignore[int])
				var calls, owed atomic.Int64
				inParallel(6, func(kind int) {
					var err error
					for i := 0; err == nil; i++ {
						if calls.Inc() == int64(30+7*round) {
							r.ranks[round%2].Abort(errors.New("enough"))
						}
						buf := make([]byte, []int{8, 3000, room}[i%3])
						err = accessOfKind(r.ctx, r.a, kind, s.Ref().Slice(kind*room, len(buf)), buf, &owed)
					}
				})
				r.until("every completion has fired", func() bool { return owed.Load() <= 0 })
				require.NoError(r, s.Free())
				scribble(s.Bytes())
				r.a.Abort(nil)
				r.b.Abort(nil)
				require.Zero(r, owed.Load())
			})
		}
	})
}

// accessOfKind overwrites buf as soon as it may, and counts the completions to come.
func accessOfKind(ctx context.Context, k *rigRank, kind int, ref gex.Ref, buf []byte, owed *atomic.Int64) error {
	switch kind {
	case 0:
		defer scribble(buf)
		return k.Get(ctx, buf, ref)
	case 1:
		defer scribble(buf)
		return k.note.SendLong(ctx, ref, 0, buf)
	}
	owed.Add(2)
	list := []gex.Piece{{Len: 1}, {Offset: 1, Len: len(buf) - 1}}
	done := []gex.Completion{gex.OnLocal(func(error) { scribble(buf); clear(list); owed.Dec() }), gex.OnRemote(func(error) { owed.Dec() })}
	switch kind {
	case 2:
		return k.PutAsync(ctx, ref, buf, done...)
	case 3:
		return k.GetVAsync(ctx, gex.List(buf), ref.List(list), done...)
	case 4:
		return k.note.SendLongAsync(ctx, ref, 0, buf, done...)
	}
	return gex.AtomicsAt[int64](k.Runtime, ref).Async(ctx, gex.AtomicAdd, 0, 1, nil, done...)
}
