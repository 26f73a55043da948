package gextest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

// askNeighbour is one rank of a job in which each calls the next.
func askNeighbour(ctx context.Context, rt *gex.Runtime) error {
	who := gex.HandleCall(rt, "who", func(context.Context, gex.Message[struct{}]) (int, []byte, error) {
		return rt.Rank(), nil, nil
	})
	if err := rt.Join(ctx); err != nil {
		return err
	}
	next := (rt.Rank() + 1) % rt.Size()
	got, _, err := who.Call(ctx, next, struct{}{}, nil)
	if err == nil && got != next {
		return fmt.Errorf("rank %d answered for rank %d", got, next)
	}
	return err
}

func testNeighbours(t *testing.T) {
	gextest.EachTransport(t, func(t *testing.T, transport gextest.Option) {
		gextest.Run(t, 3, askNeighbour, transport)
	})
}

// Run needs a test's t, so this example is the two functions above.
func Example() {
	_ = testNeighbours // name it TestNeighbours, and go test runs it
}
