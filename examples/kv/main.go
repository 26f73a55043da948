// Command kv is a sharded key-value store inside an ordinary HTTP service. Each
// rank holds one shard and answers for every key. If a rank dies, only its own
// keys fail.
//
//	gexrun -n 3 -keep-going kv -port 8000
//	curl -X PUT -d hello 127.0.0.1:8000/kv/greeting
//	curl 127.0.0.1:8002/kv/greeting
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/activemsg/activemsg/gex"
)

// patience bounds a request's wait for its shard, and the shutdown.
const patience = 10 * time.Second

func main() {
	log.SetFlags(0)
	log.SetPrefix("kv: ")
	port := flag.Int("port", 0, "rank 0's port on 127.0.0.1, and rank r's minus r; 0 takes any free ones")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q (see kv -h)", flag.Arg(0))
	}
	if err := run(*port); err != nil {
		log.Fatal(err)
	}
}

func run(port int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	rt, err := gex.New(gex.Config{})
	if err != nil {
		return err
	}
	s := newStore(rt)
	if err := rt.Join(ctx); err != nil {
		return err
	}
	if port != 0 {
		port += rt.Rank()
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		rt.Abort(err)
		return err
	}
	go func() {
		for down := range rt.PeerDown(ctx) {
			log.Printf("rank %d goes on without shard %d: %v", rt.Rank(), down.Rank, down.Err)
		}
	}()

	fmt.Printf("rank %d serves http://%s/kv/\n", rt.Rank(), listener.Addr())
	server := &http.Server{Handler: routes(s), ReadHeaderTimeout: patience}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		rt.Abort(err)
		return err
	case <-ctx.Done():
		return shutDown(server, rt)
	}
}

// shutDown serves this shard until the other survivors have ended their requests too.
func shutDown(server *http.Server, rt *gex.Runtime) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	drained := server.Shutdown(ctx)
	_, shrunk := rt.World().Shrink(ctx) // so that Close does not count on dead ranks
	return errors.Join(drained, shrunk, rt.Close(ctx))
}
