// Command kv is a sharded key-value store inside an ordinary HTTP service. Each
// rank holds one shard and answers for every key. If a rank dies, only its own
// keys fail.
//
//	gexrun -n 3 -keep-going kv -port 8000
//	curl -X PUT -d hello 127.0.0.1:8000/kv/greeting
//	curl 127.0.0.1:8002/kv/greeting
//
// As an open job, it spreads the keys over the present members. One that gets
// SIGTERM hands its keys over and exits, and one that joins takes its share.
// Requests wait meanwhile. Only a member that is killed or expelled loses keys,
// and an expelled one exits with an error, to be started again. See handover.go
// for the protocol, and statefulset.yaml for Kubernetes.
//
//	export GEX_OPEN=1 GEX_ADDR=127.0.0.1:7000,127.0.0.1:7001 GEX_SECRET=$(openssl rand -hex 32)
//	GEX_SIZE=2 GEX_RANK=0 kv -port 8000 &
//	GEX_SIZE=2 GEX_RANK=1 GEX_LISTEN=127.0.0.1:7001 kv -port 8000 &
//	curl --retry 5 --retry-connrefused -X PUT -d hello 127.0.0.1:8000/kv/greeting
//	kv -port 8000 &  # joins as rank 2
//	kill %1          # rank 0 leaves
//	curl --retry 5 --retry-connrefused 127.0.0.1:8002/kv/greeting
package main

import (
	"cmp"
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

// patience bounds each step of the shutdown and, in a fixed job, a request's wait for its shard.
const patience = 10 * time.Second

func main() {
	log.SetFlags(0)
	log.SetPrefix("kv: ")
	port := flag.Int("port", 0, "rank r serves at this port plus r, on 127.0.0.1; with 0, each takes a free port")
	listen := flag.String("listen", "", "the `address` to serve at, as in :8000, in place of -port")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q (see kv -h)", flag.Arg(0))
	}
	if *listen != "" && *port != 0 {
		log.Fatal("give -listen or -port, not both")
	}
	if err := run(*listen, *port); err != nil {
		log.Fatal(err)
	}
}

func run(addr string, port int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	rt, err := gex.New(gex.Config{})
	if err != nil {
		return err
	}
	s := newStore(rt)
	var m *member
	if rt.IsOpen() {
		m = newMember(s)
	}
	if err := rt.Join(ctx); err != nil {
		return err
	}
	if port != 0 {
		port += rt.Rank()
	}
	listener, err := net.Listen("tcp", cmp.Or(addr, fmt.Sprint("127.0.0.1:", port)))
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
	ended := make(chan error, 2)
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			ended <- err
		}
	}()
	if m != nil {
		go func() { ended <- m.run(context.Background()) }()
	}
	select {
	case err := <-ended:
		rt.Abort(err)
		return err
	case <-ctx.Done():
	}
	if m == nil {
		return shutDown(server, rt)
	}

	stop() // A handover takes as long as it needs, unless a second signal ends the process.
	draining, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	drained := server.Shutdown(draining)
	m.leave()
	return errors.Join(drained, <-ended)
}

// shutDown serves this shard until the other survivors have ended their requests too.
func shutDown(server *http.Server, rt *gex.Runtime) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	drained := server.Shutdown(ctx)
	_, shrunk := rt.World().Shrink(ctx) // so that Close does not count on dead ranks
	return errors.Join(drained, shrunk, rt.Close(ctx))
}
