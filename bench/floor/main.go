// Command floor measures what two bare Go processes can do, each on a core of
// its own and with no safety or fairness: the limit for any runtime.
//
//	floor shm-lat|shm-rate|unix-lat|tcp-lat|tcp-bw CORE CORE
//
// It prints one number: µs for half a round trip, M msg/s, or GB/s.
package main

import (
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const mapSize = 1 << 20

// A side is one of the two processes. Side 0 starts side 1, and reports.
type side struct {
	me        int
	mem       []byte
	unix, tcp int
}

var tests = map[string]func(*side) float64{
	"shm-lat":  (*side).flagLatency,
	"shm-rate": (*side).ringRate,
	"unix-lat": func(s *side) float64 { return s.socketLatency(s.unix) },
	"tcp-lat":  func(s *side) float64 { return s.socketLatency(s.tcp) },
	"tcp-bw":   func(s *side) float64 { return s.socketBandwidth(s.tcp) },
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T { check(err); return v }

func main() {
	if len(os.Args) < 4 || tests[os.Args[1]] == nil {
		log.Fatal("usage: floor shm-lat|shm-rate|unix-lat|tcp-lat|tcp-bw CORE CORE")
	}
	runtime.LockOSThread()
	if len(os.Args) > 4 {
		play(1, 3, 4, 5)
		return
	}
	mem := must(unix.MemfdCreate("floor", unix.MFD_CLOEXEC))
	check(unix.Ftruncate(mem, mapSize))
	pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	near, far := tcpPair()
	child := exec.Command(must(os.Executable()), append(os.Args[1:], "child")...)
	child.Stderr = os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	child.ExtraFiles = []*os.File{os.NewFile(uintptr(mem), ""), os.NewFile(uintptr(pair[1]), ""), far}
	check(child.Start())
	fmt.Println(play(0, mem, pair[0], int(near.Fd())))
	check(child.Wait())
	check(near.Close())
}

func tcpPair() (near, far *os.File) {
	l := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer l.Close()
	a := must(net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr)))
	defer a.Close()
	b := must(l.AcceptTCP())
	defer b.Close()
	return must(a.File()), must(b.File())
}

func play(me, mem, unixSocket, tcpSocket int) float64 {
	var core unix.CPUSet
	core.Set(must(strconv.Atoi(os.Args[2+me])))
	check(unix.SchedSetaffinity(0, &core))
	s := &side{me: me, unix: unixSocket, tcp: tcpSocket}
	s.mem = must(unix.Mmap(mem, 0, mapSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE))
	s.word(arrived + line*me).Store(1)
	await(s.word(arrived+line*(1-me)), 1)
	return tests[os.Args[1]](s)
}
