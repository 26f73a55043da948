package conformance

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/internal/segment"
)

func (r *rig) putArrives(s *gex.Segment, seed int) {
	r.Helper()
	data := noise(seed, len(s.Bytes()))
	require.NoError(r, r.a.Put(r.ctx, s.Ref(), data))
	r.same(data, s.Bytes(), "the put")
}

func TestEachStepOfMappingCanFail(t *testing.T) {
	onSharedMemory(t, func(t *testing.T) {
		runRig(t, rigConfig{}, func(r *rig) {
			for step, k := range map[segment.Step]*rigRank{
				"ask for the peer's segment": r.a, "offer the segment": r.b, "receive the peer's segment": r.a,
				segment.StepInspect: r.a, segment.StepAttach: r.a,
			} {
				for _, onRequest := range []bool{true, false} {
					k.failing.Store(string(step))
					s, err := r.b.Alloc(5000)
					require.NoError(r, err)
					failures := r.a.memory().MapFailures
					r.putArrives(s, 1)
					r.until("the first use has tried to map", func() bool { return r.a.memory().MapFailures > failures })
					err = r.a.Map(r.ctx, s.Ref())
					require.ErrorIs(r, err, gex.ErrNotMapped)
					require.ErrorContains(r, err, string(step)+": "+errStepFailed.Error())
					r.putArrives(s, 2)
					require.Equal(r, failures+2, r.a.memory().MapFailures, "a failure is not retried at every use")

					if k.failing.Store(""); onRequest {
						require.NoError(r, r.a.Map(r.ctx, s.Ref()))
					} else {
						require.NoError(r, errorOf(r.a.Alloc(0)))
						r.until("a use has mapped it", func() bool { r.putArrives(s, 3); return r.a.memory().Mappings == 1 })
					}
					direct := r.a.memory().DirectTransfers
					r.putArrives(s, 4)
					require.Equal(r, direct+1, r.a.memory().DirectTransfers)
					require.NoError(r, s.Free())
					r.until("a has unmapped it", func() bool { return r.a.memory().Mappings == 0 })
				}
			}
			for _, step := range []segment.Step{segment.StepCreate, segment.StepSize, segment.StepMap, segment.StepSeal} {
				r.b.failing.Store(string(step))
				s, err := r.b.Alloc(5000)
				require.NoError(r, err)
				require.ErrorContains(r, r.a.Map(r.ctx, s.Ref()), string(step))
				r.putArrives(s, 5)
			}
			require.ErrorContains(r, r.a.Map(r.ctx, r.expose(1).Ref()), "exposed slice")
		})
	})
}

// The first access starts a mapping that the program knows nothing of.
func TestFreeDiscardsDataWhileAPeerIsMappingIt(t *testing.T) {
	onSharedMemory(t, func(t *testing.T) {
		runRig(t, rigConfig{}, func(r *rig) {
			r.alloc(0) // mapping it brings up the rings
			s, err := r.b.Alloc(8)
			require.NoError(r, err)
			offer := newGate()
			defer offer.open()
			r.b.slowSteps.Store(offer)
			r.putArrives(s, 1)
			r.until("b is about to offer the segment", func() bool { return r.b.heldSteps.Load() > 0 })
			require.NoError(r, s.Free())
			require.Equal(r, make([]byte, 8), s.Bytes())
		})
	})
}

func TestRingsAreRetriedAndThenSegmentsMapped(t *testing.T) {
	needSharedMemory(t)
	for i, step := range []string{"create", "send", "receive", "map", "link"} {
		t.Run(step, func(t *testing.T) {
			// Only one rank of a pair takes each of the first three steps.
			failing := func(ranks []*rigRank) {
				for rank, k := range ranks {
					if i < 3 || rank == i%2 {
						k.failing.Store(step)
					}
				}
			}
			runRig(t, rigConfig{Config: gex.Config{Transport: "auto"}, prepare: failing}, func(r *rig) {
				on := func(transport string) bool {
					return r.a.Stats().Peers[1].Transport == transport && r.b.Stats().Peers[0].Transport == transport
				}
				s := r.expose(5000)
				r.putArrives(s, 1)
				require.ErrorContains(r, r.a.Map(r.ctx, s.Ref()), errStepFailed.Error())
				require.True(r, on("unix"))
				require.Contains(r, r.a.Stats().Peers[1].TransportReason, errStepFailed.Error())

				r.a.failing.Store("")
				r.b.failing.Store("")
				s, err := r.b.Alloc(5000)
				require.NoError(r, err)
				r.until("the allocation has brought up the rings", func() bool { r.putArrives(s, 2); return on("shm") })
				r.until("the segment is mapped", func() bool { r.putArrives(s, 3); return r.a.memory().Mappings == 1 })
			})
		})
	}
}

func TestCollectiveAllocationIsAllOrNothing(t *testing.T) {
	eachRig(t, rigConfig{ranks: 3}, func(r *rig) {
		failsEverywhere := func(size int, want error) {
			for rank, err := range r.together(func(k *rigRank) error {
				_, _, err := k.World().Alloc(r.ctx, []int{8, size, 8}[k.Rank()])
				return err
			}) {
				if require.Error(r, err); want != nil {
					require.ErrorIs(r, err, want)
				}
				if rank != 1 {
					require.ErrorContains(r, err, "on rank 1")
				}
				require.Zero(r, r.ranks[rank].memory().Segments)
			}
		}
		failsEverywhere(math.MaxInt, gex.ErrNoMemory)
		failsEverywhere(-1, gex.ErrInvalid)
		r.b.failing.Store(string(segment.StepPublish))
		failsEverywhere(8, nil)
		require.ErrorIs(r, errorOf(r.b.Expose(make([]byte, 1))), errStepFailed)
		r.b.failing.Store("")
		require.NoError(r, errors.Join(r.together(func(k *rigRank) error {
			_, _, err := k.World().Alloc(r.ctx, 8*k.Rank())
			return err
		})...))
	})
}

func TestProcessesReachEachOthersMemory(t *testing.T) {
	everywhere(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		team, err := rt.NewTeam([]int{2, 0, 1})
		require.NoError(t, err)
		s, refs, err := team.Alloc(ctx, 8*4)
		require.NoError(t, err)
		for i, ref := range refs {
			require.Equal(t, team.Ranks()[i], ref.Rank())
			if err := rt.Map(ctx, ref); transportOf(t) == "shm" {
				require.NoError(t, err)
			}
			require.NoError(t, rt.Put(ctx, ref.Slice(8*rt.Rank(), 8), gex.Bytes([]int64{int64(10 + rt.Rank())})))
			require.NoError(t, errorOf(gex.AtomicsAt[int64](rt, ref).Add(ctx, 3, 1)))
		}
		require.NoError(t, rt.Barrier(ctx))
		require.Equal(t, gex.Bytes([]int64{10, 11, 12, 3}), s.Bytes())
	}, gextest.Processes())
}

func TestCollectiveAllocationIsACallOfItsOwn(t *testing.T) {
	run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		join(t, ctx, rt)
		var err error
		if rt.Rank() == 0 {
			_, _, err = rt.World().Alloc(ctx, 8)
		} else {
			_, err = gex.AllGatherVarying(ctx, rt.World(), []byte("mine"))
		}
		require.ErrorIs(t, err, gex.ErrMismatch)
		require.ErrorContains(t, err, "rank 0 called Alloc, but rank 1 called AllGatherVarying")
		require.Zero(t, rt.Stats().Memory.Segments)
	})
}
