// Command gopeers measures a Go messaging library between two processes.
//
//	gopeers -lib grpc -net unix -test lat
//
// It starts its own server (and nats-server, for -lib nats) and prints one number.
package main

import (
	"bufio"
	"encoding/binary"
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

const (
	wantAck = 1 // first byte of a message that is answered
	natsAt  = "127.0.0.1:14222"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](v T, err error) T { check(err); return v }

// sink counts bytes, and answers a wantAck message with the 8-byte total.
func sink(p pipe) {
	var total uint64
	ack := make([]byte, 8)
	for {
		m, err := p.Recv()
		if err != nil {
			return
		}
		total += uint64(len(m))
		if m[0] == wantAck {
			binary.LittleEndian.PutUint64(ack, total)
			p.Send(ack)
			p.Flush()
		}
	}
}

type client struct {
	pipe
	window bool
	sent   uint64
}

var ping = []byte{wantAck, 0, 0, 0, 0, 0, 0, 0}

// ask requests an answer and returns the total that it must carry.
func (c *client) ask() uint64 {
	c.Send(ping)
	c.Flush()
	c.sent += 8
	return c.sent
}

func (c *client) await(want uint64) {
	if got := binary.LittleEndian.Uint64(must(c.Recv())); got != want {
		log.Panicf("peer received %d bytes, want %d", got, want)
	}
}

// latency returns the mean half round trip in microseconds.
func (c *client) latency(d time.Duration) float64 {
	n, start := 0, time.Now()
	for ; time.Since(start) < d; n += 16 {
		for range 16 {
			c.await(c.ask())
		}
	}
	return time.Since(start).Seconds() * 1e6 / float64(n) / 2
}

// stream returns messages per second, timed until the peer confirms them all.
func (c *client) stream(d time.Duration) float64 {
	msg := make([]byte, 8)
	batch := 256
	if c.window {
		batch = 8192
	}
	var pending []uint64
	n, start := 0, time.Now()
	for ; time.Since(start) < d; n += batch {
		for range batch {
			c.Send(msg)
		}
		c.sent += uint64(batch * len(msg))
		if c.window {
			if pending = append(pending, c.ask()); len(pending) > 2 {
				c.await(pending[0])
				pending = pending[1:]
			}
		}
	}
	for _, want := range append(pending, c.ask()) {
		c.await(want)
	}
	return float64(n) / time.Since(start).Seconds()
}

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
