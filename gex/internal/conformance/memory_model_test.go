package conformance

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
)

// A shape is a way to pick bytes out of some memory. strides is set if it has them.
type shape struct {
	pieces  []gex.Piece
	strides *[3]int // block, stride, count
	start   int
}

// randomShape picks count*block bytes of size, none of them twice.
func randomShape(rng *rand.Rand, size, block, count int) (s shape) {
	total := block * count
	switch rng.IntN(4) {
	case 0:
		block, count = total, 1
	case 1:
		block, count = count, block
	case 2, 3:
		longest := []int{3, 300, total}[rng.IntN(3)]
		for at, left, slack := 0, total, size-total; left > 0; {
			gap, n := rng.IntN(min(slack, 5)+1), rng.IntN(min(left, longest)+1)
			s.pieces = append(s.pieces, gex.Piece{Offset: at + gap, Len: n})
			at, left, slack = at+gap+n, left-n, slack-gap
		}
		rng.Shuffle(len(s.pieces), func(i, j int) { s.pieces[i], s.pieces[j] = s.pieces[j], s.pieces[i] })
		return s
	}
	stride := block + rng.IntN((size-total)/(count+1)+1)
	s.strides, s.start = &[3]int{block, stride, count}, rng.IntN(size-stride*count+1)
	for i := range count {
		s.pieces = append(s.pieces, gex.Piece{Offset: s.start + i*stride, Len: block})
	}
	return s
}

func (s shape) region(r gex.Ref) gex.Region {
	if s.strides == nil {
		return r.List(s.pieces)
	}
	return r.Slice(s.start, r.Len()-s.start).Strided(s.strides[0], s.strides[1], s.strides[2])
}

func (s shape) buffers(mem []byte) gex.Buffers {
	if s.strides == nil {
		return gex.List(s.slices(mem)...)
	}
	return gex.Strided(mem[s.start:], s.strides[0], s.strides[1], s.strides[2])
}

func (s shape) slices(mem []byte) (list [][]byte) {
	for _, p := range s.pieces {
		list = append(list, mem[p.Offset:][:p.Len])
	}
	return list
}

func (s shape) read(mem []byte) []byte { return bytes.Join(s.slices(mem), nil) }

func (s shape) write(mem, data []byte) {
	for _, piece := range s.slices(mem) {
		data = data[copy(piece, data):]
	}
}

func TestRandomAccessesAgreeWithAByteSlice(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		for seed, cfg := range []gex.Config{
			{Checksum: "off"},
			{Long: "ordered", Limits: gex.Limits{FragmentSize: 13, Window: 1 << 10, RingSize: 4 << 10}},
			{Long: "get", Lanes: 3, Checksum: "on", Limits: tiny},
			{Long: "put", Lanes: 2, Checksum: "off", Limits: gex.Limits{FragmentSize: 9000}},
		} {
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
				runRig(t, rigConfig{Config: cfg}, func(r *rig) {
					rng, side := rand.New(rand.NewPCG(uint64(seed), 0)), 160
					if cfg.Limits.FragmentSize == 13 {
						side = 50
					}
					r.bothKinds(func(newSegment func(int, ...gex.SegmentOption) *gex.Segment) {
						r.compareWithModel(rng, newSegment(2*side*side), side)
					})
				})
			})
		}
	})
}

func (r *rig) compareWithModel(rng *rand.Rand, s *gex.Segment, side int) {
	size := s.Ref().Len()
	model := make([]byte, size)
	var seen []byte
	r.b.handle(func(_ context.Context, m gex.Message[int]) error { seen = bytes.Clone(m.Payload); return nil })
	for step := range scale(30, 2000) {
		most := []int{2, side / 4, side, side}[rng.IntN(4)]
		block, count := rng.IntN(most+1), rng.IntN(most+1)
		remote, local := randomShape(rng, size, block, count), randomShape(rng, size, block, count)
		mem, k := noise(step, size), r.ranks[rng.IntN(8)/7]
		want, region, buffers := bytes.Clone(mem), remote.region(s.Ref()), local.buffers(mem)
		var done gex.Event
		var err error
		op := rng.IntN(7)
		switch op {
		case 0:
			err = k.PutV(r.ctx, region, buffers)
		case 1:
			err = k.PutVAsync(r.ctx, region, buffers, done.Remote())
		case 2:
			err = k.note.SendLongVAsync(r.ctx, region, 0, buffers, done.Remote())
		case 3:
			require.NoError(r, k.PutVAsync(r.ctx, region, buffers))
			clear(mem)
			mem, err = want, k.Flush(r.ctx)
		case 4:
			err = k.GetV(r.ctx, buffers, region)
		case 5:
			err = k.GetVAsync(r.ctx, buffers, region, done.Local())
		case 6:
			err = k.note.SendVAsync(r.ctx, 1, 0, buffers, done.Remote())
		}
		what := fmt.Sprintf("step %d, operation %d", step, op)
		require.NoError(r, err, what)
		require.NoError(r, done.Wait(r.ctx), what)
		switch {
		case op <= 3:
			if remote.write(model, local.read(want)); op == 2 {
				r.same(model[remote.start:], seen, what+": what the handler saw")
			}
		case op <= 5:
			local.write(want, remote.read(model))
		default:
			r.same(local.read(want), seen, what+": the payload")
		}
		r.same(model, s.Bytes(), what+": the segment")
		r.same(want, mem, what+": the local memory")
	}
}
