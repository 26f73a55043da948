// Command gopeers measures a Go messaging library between two processes.
//
//	gopeers -lib grpc -net unix -test lat
//
// It starts its own server (and nats-server, for -lib nats) and prints one number.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// A pipe carries whole messages. What Recv returns is valid until the next Recv.
type pipe interface {
	Send([]byte)
	Flush()
	Recv() ([]byte, error)
}

type library struct {
	serve  func(net.Listener)
	dial   func(network, addr string) pipe
	window bool // the library has no back-pressure, so the benchmark supplies it
}

var libraries = map[string]library{
	"bufio":      bufioLibrary(),
	"grpc":       {serve: grpcServe(), dial: grpcDial()},
	"grpc-tuned": tunedGRPCLibrary(),
	"drpc":       drpcLibrary(),
	"nats":       natsLibrary(),
}

var (
	libName = flag.String("lib", "bufio", "bufio, grpc, grpc-tuned, drpc or nats")
	network = flag.String("net", "unix", "unix or tcp (127.0.0.1)")
	test    = flag.String("test", "lat", "lat (µs, half a round trip) or rate (M msg/s), of 8-byte messages")
	dur     = flag.Duration("time", 300*time.Millisecond, "length of the test")
	natsBin = flag.String("nats-server", "nats-server", "path of nats-server")
	listen  = flag.String("listen", "", "internal: be the server at this address")
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](v T, err error) T { check(err); return v }

func command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func stop(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait() // reports the kill
}

func main() {
	flag.Parse()
	lib, ok := libraries[*libName]
	if !ok {
		log.Fatalf("unknown -lib %q", *libName)
	}
	if *listen != "" {
		lib.serve(must(net.Listen(*network, *listen)))
		return
	}

	addr := "127.0.0.1:0"
	if *network == "unix" {
		dir := must(os.MkdirTemp("", "peers"))
		defer os.RemoveAll(dir)
		addr = filepath.Join(dir, "s")
	}
	if *libName == "nats" {
		host, port, _ := net.SplitHostPort(natsAt)
		broker := command(*natsBin, "-a", host, "-p", port)
		check(broker.Start())
		defer stop(broker)
	}
	srv := command(must(os.Executable()), "-lib", *libName, "-net", *network, "-listen", addr)
	srv.Stderr = os.Stderr
	out := must(srv.StdoutPipe())
	check(srv.Start())
	defer stop(srv)
	addr = strings.TrimSpace(must(bufio.NewReader(out).ReadString('\n')))

	c := &client{pipe: lib.dial(*network, addr), window: lib.window}
	warm := *dur / 3
	switch *test {
	case "lat":
		c.latency(warm)
		fmt.Println(c.latency(*dur))
	case "rate":
		c.stream(warm)
		fmt.Println(c.stream(*dur) / 1e6)
	default:
		log.Panicf("unknown -test %q", *test)
	}
}

// ready tells the parent process where to connect.
func ready(addr string) { fmt.Println(addr) }
