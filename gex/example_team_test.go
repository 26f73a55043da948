package gex_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/activemsg/activemsg/gex"
)

func ExampleAllReduce() {
	onFourRanks(func(ctx context.Context, world *gex.Team) error {
		v := []float64{1, float64(world.Rank())}
		err := gex.AllReduce(ctx, world, v, v, gex.Sum[float64]())
		if world.Rank() == 0 {
			fmt.Println(v)
		}
		return err
	})
	// Output: [4 6]
}

func ExampleBroadcast() {
	onFourRanks(func(ctx context.Context, world *gex.Team) error {
		settings := make([]struct{ Steps, Seed int }, 1)
		if world.Rank() == 0 {
			settings[0].Steps, settings[0].Seed = 100, 42
		}
		err := gex.Broadcast(ctx, world, settings, 0)
		if world.Rank() == 3 {
			fmt.Println(settings[0])
		}
		return err
	})
	// Output: {100 42}
}

// Find the smallest value and the first rank that has it.
func ExampleOpFunc() {
	type found struct{ Value, Rank int }
	first := gex.OpFunc(func(left, right found) found {
		if right.Value < left.Value {
			return right
		}
		return left
	})
	onFourRanks(func(ctx context.Context, world *gex.Team) error {
		v := []found{{[]int{8, 3, 5, 3}[world.Rank()], world.Rank()}}
		err := gex.Reduce(ctx, world, v, v, first, 0)
		if world.Rank() == 0 {
			fmt.Printf("%+v\n", v[0])
		}
		return err
	})
	// Output: {Value:3 Rank:1}
}

// Find where each rank's records start in a shared file.
func ExampleScan() {
	onFourRanks(func(ctx context.Context, world *gex.Team) error {
		mine, end := 10*(world.Rank()+1), []int{0}
		err := gex.Scan(ctx, world, end, []int{mine}, gex.Sum[int]())
		fmt.Println("rank", world.Rank(), "starts at", end[0]-mine)
		return err
	})
	// Unordered output:
	// rank 0 starts at 0
	// rank 1 starts at 10
	// rank 2 starts at 30
	// rank 3 starts at 60
}

// Send every key to the rank that owns it.
func ExampleAllToAllVarying() {
	onFourRanks(func(ctx context.Context, world *gex.Team) error {
		parts := make([][]int, world.Size())
		for key := range 3 * world.Rank() {
			parts[key%world.Size()] = append(parts[key%world.Size()], key)
		}
		received, err := gex.AllToAllVarying(ctx, world, parts)
		if world.Rank() == 0 {
			fmt.Println(received)
		}
		return err
	})
	// Output: [[] [0] [0 4] [0 4 8]]
}

func ExampleTeam_Split() {
	onFourRanks(func(ctx context.Context, world *gex.Team) error {
		column, err := world.Split(ctx, world.Rank()%2, 0)
		if err != nil {
			return err
		}
		if column.Rank() == 0 {
			fmt.Println(column.Ranks())
		}
		return errors.Join(column.Barrier(ctx), column.Free())
	})
	// Unordered output:
	// [0 2]
	// [1 3]
}

func ExampleTeam_Start() {
	onFourRanks(func(ctx context.Context, world *gex.Team) error {
		var done gex.Event
		residual := []float64{0.25 * float64(world.Rank())}
		world.Start(ctx, func(ctx context.Context) error {
			return gex.AllReduce(ctx, world, residual, residual, gex.Max[float64]())
		}, done.Local())

		// Compute here, leaving residual alone.

		err := done.Wait(ctx)
		if world.Rank() == 0 {
			fmt.Println(residual[0])
		}
		return err
	})
	// Output: 0.75
}

func ExampleAllGather() {
	onFourRanks(func(ctx context.Context, world *gex.Team) error {
		squares := make([]int, world.Size())
		err := gex.AllGather(ctx, world, squares, []int{world.Rank() * world.Rank()})
		if world.Rank() == 2 {
			fmt.Println(squares)
		}
		return err
	})
	// Output: [0 1 4 9]
}

// Rank 2 gives up, and the others go on without it.
func ExampleTeam_Shrink() {
	onFourRuntimes(func(ctx context.Context, rt *gex.Runtime) error {
		if err := rt.Join(ctx); err != nil {
			return err
		}
		if rt.Rank() == 2 {
			rt.Abort(errors.New("out of disk"))
			return nil
		}
		down := <-rt.PeerDown(ctx)
		survivors, err := rt.World().Shrink(ctx)
		if err == nil && survivors.Rank() == 0 {
			fmt.Println("lost", down.Rank, "and kept", survivors.Ranks())
		}
		return err
	})
	// Output: lost 2 and kept [0 1 3]
}
