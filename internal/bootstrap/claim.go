package bootstrap

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"

	"github.com/activemsg/activemsg/internal/reach"
)

// A claim shows a rank's descendants that the rank in their environment is taken,
// from its Join until the rank leaves. It is an abstract socket that is never read,
// so it ends with the process and needs no change to the environment.
type claim struct {
	place string // It is empty if no launcher gave the rank.

	socket net.PacketConn // Guarded by claimed.
}

// claimed has the places that runtimes of this process hold.
var claimed = struct {
	sync.Mutex
	places map[string]bool
}{places: map[string]bool{}}

func (c *claim) possible() bool { return c.place != "" && runtime.GOOS == "linux" }

func (c *claim) name(pid int) string {
	return fmt.Sprintf("@gex-rank-%d-%.12x", pid, sha256.Sum256([]byte(c.place)))
}

// take does nothing if another runtime of this process has the claim. If the name is taken
// all the same, a child has a copy of an earlier claim's socket, until its exec.
func (c *claim) take() {
	claimed.Lock()
	defer claimed.Unlock()
	if !c.possible() || claimed.places[c.place] {
		return
	}
	_ = reach.AwaitExec(context.Background(), func() bool { // That context never ends.
		var err error
		c.socket, err = net.ListenPacket("unixgram", c.name(os.Getpid()))
		return errors.Is(err, syscall.EADDRINUSE)
	})
	claimed.places[c.place] = c.socket != nil
}

func (c *claim) release() {
	claimed.Lock()
	defer claimed.Unlock()
	if c.socket != nil {
		c.socket.Close()
		c.socket = nil
		delete(claimed.places, c.place)
	}
}

// holder returns which of the processes has the claim.
func (c *claim) holder(pids []int) (pid int, taken bool) {
	if !c.possible() {
		return 0, false
	}
	for _, pid := range pids {
		if conn, err := net.Dial("unixgram", c.name(pid)); err == nil {
			conn.Close()
			return pid, true
		}
	}
	return 0, false
}
