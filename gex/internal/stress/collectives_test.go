package stress

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/activemsg/activemsg/gex"
)

func init() {
	features = append(features, func(r *round) func(*rank) {
		return func(me *rank) {
			for _, step := range []func(*round, context.Context, *gex.Team, *rand.Rand) error{
				(*round).allReduce, (*round).broadcast, (*round).exchange, (*round).disagree, (*round).inHalves, (*round).overlapped,
			} {
				me.together = append(me.together, func(ctx context.Context, rng *rand.Rand) error { return step(r, ctx, me.World(), rng) })
			}
		}
	})
}

func (r *round) allReduce(ctx context.Context, team *gex.Team, rng *rand.Rand) error {
	key, n := rng.Uint64(), r.size(rng)
	got, want := pattern(key+uint64(team.Rank()), n), make([]byte, n)
	for rank := range team.Size() {
		for i, b := range pattern(key+uint64(rank), n) {
			want[i] += b
		}
	}
	err := gex.AllReduce(ctx, team, got, got, gex.Sum[byte]())
	if err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("AllReduce of %d bytes gave a wrong sum", n)
	}
	return err
}

func (r *round) broadcast(ctx context.Context, team *gex.Team, rng *rand.Rand) error {
	key, n, root := rng.Uint64(), r.size(rng), rng.IntN(team.Size())
	buf := pattern(key+uint64(team.Rank()), n)
	return errors.Join(gex.Broadcast(ctx, team, buf, root), verify(buf, key+uint64(root), n))
}

func (r *round) exchange(ctx context.Context, team *gex.Team, rng *rand.Rand) error {
	size, me, key := team.Size(), team.Rank(), rng.Uint64()
	lengths, parts := make([]int, size*size), make([][]byte, size)
	for i := range lengths {
		lengths[i] = r.size(rng)
	}
	for to := range parts {
		parts[to] = pattern(key+uint64(me*size+to), lengths[me*size+to])
	}
	received, err := gex.AllToAllVarying(ctx, team, parts)
	for from, part := range received {
		err = errors.Join(err, verify(part, key+uint64(from*size+me), lengths[from*size+me]))
	}
	return err
}

func (r *round) disagree(ctx context.Context, team *gex.Team, rng *rand.Rand) error {
	n, odd := r.size(rng), rng.IntN(team.Size())
	if team.Rank() == odd {
		n++
	}
	err := gex.Broadcast(ctx, team, make([]byte, n), 0)
	if team.Size() == 1 {
		return err
	}
	if !errors.Is(err, gex.ErrMismatch) {
		return errors.Join(errors.New("broadcasts of different lengths were no mismatch"), err)
	}
	return nil
}

func (r *round) inHalves(ctx context.Context, team *gex.Team, rng *rand.Rand) error {
	own := rand.New(rand.NewPCG(rng.Uint64(), 0))
	half, err := team.Split(ctx, team.Rank()%2, -team.Rank())
	if err != nil {
		return err
	}
	return errors.Join(r.allReduce(ctx, half, own), r.exchange(ctx, half, own), half.Free())
}

func (r *round) overlapped(ctx context.Context, team *gex.Team, rng *rand.Rand) error {
	own := rand.New(rand.NewPCG(rng.Uint64(), 0))
	var ev gex.Event
	team.Start(ctx, func(ctx context.Context) error { return r.allReduce(ctx, team, own) }, ev.Local())
	return errors.Join(team.Barrier(ctx), ev.Wait(ctx))
}
