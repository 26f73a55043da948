// Command hello has each rank greet the next one. Try: gexrun -n 4 ./hello
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/activemsg/activemsg/gex"
)

// Greeting is the message's header.
type Greeting struct{ Hops int32 }

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	rt, err := gex.New(gex.Config{}) // the zero Config works; with no launcher, a job of one rank
	if err != nil {
		return err
	}
	greet := gex.Handle(rt, "greet", func(ctx context.Context, m gex.Message[Greeting]) error {
		fmt.Println(rt.Rank(), "heard", string(m.Payload), "from", m.From)
		return nil
	})
	if err := rt.Join(ctx); err != nil {
		return err
	}
	err = greet.Send(ctx, (rt.Rank()+1)%rt.Size(), Greeting{Hops: 1}, []byte("hello"))
	return errors.Join(err, rt.Close(ctx)) // Close returns once every message of the job is handled
}
