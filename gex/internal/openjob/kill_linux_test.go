package openjob

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestKilledRanksRestartUnderLoad(t *testing.T) {
	eachFleet(t, func(f *fleet) {
		f.env = append(f.env, "LOAD=1")
		all := f.launch(3)
		for _, rank := range []int{1, 0, 2, 0, 0} {
			all[rank].kill()
			began := time.Now()
			all[rank] = f.start(rank)
			f.settle(all...)
			f.Logf("rank %d has served every member %v after its restart", rank, time.Since(began).Round(time.Millisecond))
		}
		f.dismiss(all...)
	})
}

// A relay passes connections on to a member, a piece at a time. It holds back the piece with
// a given number, and at release it hangs up on that connection.
type relay struct {
	net.Listener
	held    atomic.Bool
	release func()
}

func (f *fleet) newRelay(to string, last int) *relay {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(f, err)
	released, release := context.WithCancel(f.ctx)
	r := &relay{Listener: l, release: release}
	f.Cleanup(func() { l.Close() })
	var pieces atomic.Int64
	pass := func(from, to net.Conn) {
		defer to.Close()
		for piece := make([]byte, 64<<10); ; {
			n, err := from.Read(piece)
			if err != nil {
				return
			}
			if pieces.Add(1) == int64(last) {
				f.update(func() { r.held.Store(true) })
				<-released.Done()
				return
			}
			_, _ = to.Write(piece[:n]) // The other direction sees the failure.
		}
	}
	go func() {
		for in, err := l.Accept(); err == nil; in, err = l.Accept() {
			if out, err := net.Dial("tcp", to); err != nil {
				in.Close()
			} else {
				go pass(in, out)
				go pass(out, in)
			}
		}
	}()
	return r
}

// eachFleetWithPorts is eachFleet for jobs that meet on TCP, whatever carries their messages.
func eachFleetWithPorts(t *testing.T, test func(f *fleet)) {
	var all sync.WaitGroup
	for _, transport := range []string{"shm", "tcp"} {
		all.Go(func() {
			t.Run(transport, func(t *testing.T) {
				j := newJob(t, "tcp")
				j.config.Transport = transport
				test(newFleet(j))
			})
		})
	}
	all.Wait()
}

// interrupt starts a rank that reaches another through a relay. It says whether
// the relay has held the piece back, or else the rank has joined without it.
func (f *fleet) interrupt(rank, other, piece int) (p *process, r *relay, held bool) {
	r = f.newRelay(f.ports[other], piece)
	p = f.start(rank, "GEX_ADDR="+r.Addr().String())
	f.await("a piece or the admission", func() bool {
		held = r.held.Load()
		return held || p.selves != nil
	})
	return p, r, held
}

func TestAJoinerDiesAtEachStepOfItsApplication(t *testing.T) {
	t.Parallel()
	eachFleetWithPorts(t, func(f *fleet) {
		all := f.launch(2)
		for piece, held := 1, true; held; piece++ {
			var p *process
			var r *relay
			p, r, held = f.interrupt(2, piece%2, piece)
			p.kill()
			r.release()
			f.settle(all...)
		}
		f.settle(append(all, f.start(2))...)
	})
}

func TestAJoinerDiesAtEachStepOfLinking(t *testing.T) {
	t.Parallel()
	eachFleet(t, func(f *fleet) {
		all := f.launch(2)
		for step, joined := 1, false; !joined; step++ {
			p := f.start(2, fmt.Sprint("DIE_AT=", step))
			f.await("its death or its admission", func() bool {
				joined = p.selves != nil
				return joined || p.exited
			})
			p.kill()
			f.settle(all...)
		}
		f.settle(append(all, f.start(2))...)
	})
}

func TestASponsorDiesAtEachStep(t *testing.T) {
	t.Parallel()
	eachFleetWithPorts(t, func(f *fleet) {
		all := f.launch(3)
		for piece, held := 3, true; held; piece++ {
			sponsor := piece % 3
			var p *process
			var r *relay
			p, r, held = f.interrupt(3, sponsor, piece)
			all[sponsor].kill()
			all[sponsor] = f.start(sponsor)
			r.release()
			f.settle(append(all, p)...)
			f.dismiss(p)
		}
	})
}

// replaceFounder starts a founder again that has just been killed. The job must then form, or
// take it back if it has formed meanwhile.
func (f *fleet) replaceFounder(all []*process, victim int) {
	all[victim] = f.start(victim)
	f.settle(all...)
	f.dismiss(all...)
}

func TestAFounderDiesWhileTheJobForms(t *testing.T) {
	t.Parallel()
	for _, victim := range []int{0, 2} {
		for _, piece := range []int{3, 5, 6, 7, 8} {
			t.Run(fmt.Sprintf("rank %d at piece %d", victim, piece), func(t *testing.T) {
				f := newFleet(newJob(t, "tcp"))
				f.config.Size = 3
				r := f.newRelay(f.ports[0], piece)
				all := []*process{f.start(0), f.start(1), f.start(2, "GEX_ADDR="+strings.Join(append([]string{r.Addr().String()}, f.ports[1:]...), ","))}
				f.await("a piece or the job", func() bool { return r.held.Load() || all[2].selves != nil })
				all[victim].kill()
				r.release()
				f.replaceFounder(all, victim)
			})
		}
		t.Run(fmt.Sprintf("rank %d at its first link", victim), func(t *testing.T) {
			eachFleet(t, func(f *fleet) {
				f.config.Size = 3
				env := map[int][]string{victim: {"DIE_AT=1"}}
				all := []*process{f.start(0, env[0]...), f.start(1), f.start(2, env[2]...)}
				all[victim].awaitExit()
				f.replaceFounder(all, victim)
			})
		})
	}
}

func TestAFounderOutlivesTheOtherThatDiesAsTheyLink(t *testing.T) {
	t.Parallel()
	f := newFleet(newJob(t, "shm"))
	f.config.Size = 2
	survivor := f.start(0)
	f.start(1, "DIE_AT=1").awaitExit()
	f.settle(survivor)
	f.dismiss(survivor)
}
