package collective

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/transport"
)

// A mockJob is a Network in memory, for use in a synctest bubble. Each record
// and transfer takes a random time, so they overtake one another.
type mockJob struct {
	t     *testing.T
	nodes []*Node
	world []*Team

	mu      sync.Mutex
	random  *rand.Rand
	paused  map[int]bool
	tickets []*mockTicket
	posted  int
}

type mockTicket struct {
	port *mockPort
	dst  []byte
}

func newMockJob(t *testing.T, size int, log *slog.Logger) *mockJob {
	j := &mockJob{t: t, random: rand.New(rand.NewPCG(uint64(size), 1)), paused: map[int]bool{}}
	for r := range size {
		j.nodes = append(j.nodes, NewNode(mockNet{j, r}, log, r))
	}
	j.world = j.team(0)
	t.Cleanup(func() {
		for _, n := range j.nodes {
			n.Close(context.Canceled)
		}
	})
	return j
}

// team makes a team of the whole job on every rank.
func (j *mockJob) team(id uint64) (ends []*Team) {
	members := make([]int, len(j.nodes))
	for r := range members {
		members[r] = r
	}
	for _, n := range j.nodes {
		team, err := n.NewTeam(id, "", members)
		require.NoError(j.t, err)
		ends = append(ends, team)
	}
	return ends
}

// run calls f for every rank at once.
func (j *mockJob) run(f func(rank int, team *Team) error) []error {
	results := make([]error, len(j.world))
	var wg sync.WaitGroup
	for r, team := range j.world {
		wg.Go(func() { results[r] = f(r, team) })
	}
	wg.Wait()
	return results
}

// later never makes a timer that is due at once. In a bubble, Go 1.26 fires those on the caller's
// thread but with one state of the race detector for all, so two at a time can crash it.
func (j *mockJob) later(to int, f func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.posted++; !j.paused[to] {
		time.AfterFunc(time.Duration(1+j.random.IntN(100))*time.Microsecond, f)
	}
}

type mockNet struct {
	*mockJob
	rank int
}

func (n mockNet) Post(to int, record []byte) {
	record = slices.Clone(record)
	n.later(to, func() {
		if err := n.nodes[to].Receive(n.rank, record); err != nil {
			n.t.Errorf("rank %d from rank %d: %v", to, n.rank, err)
		}
	})
}

func (mockNet) MayWait() error                 { return nil }
func (mockNet) Mailbox(int) *transport.Mailbox { return nil }
func (mockNet) Down(int) *errs.PeerError       { return nil }
func (mockNet) Lost(int)                       {}
func (n mockNet) Size() int                    { return len(n.nodes) }
func (mockNet) Incarnation(int) uint64         { return 1 }
func (mockNet) Idle() bool                     { return true }
func (n mockNet) NewPort(fmt.Stringer, uint64) Port {
	return &mockPort{mockNet: n, bell: make(chan struct{}, 1)}
}

type mockPort struct {
	mockNet
	bell      chan struct{}
	open      int
	cancelled bool
}

func (p *mockPort) Wait(ctx context.Context, ready func() bool) error {
	for !ready() {
		select {
		case <-p.bell:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (p *mockPort) Watch(*transport.Mailbox, uint64) bool { return false }

func (p *mockPort) Wake() {
	select {
	case p.bell <- struct{}{}:
	default:
	}
}

func (p *mockPort) Expect(_ int, dst []byte) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open++
	p.tickets = append(p.tickets, &mockTicket{p, dst})
	return uint64(len(p.tickets) - 1)
}

func (p *mockPort) Push(to int, ticket uint64, src []byte) {
	p.mu.Lock()
	p.open++
	p.mu.Unlock()
	p.later(to, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		other := p.tickets[ticket]
		if !p.cancelled && !other.port.cancelled {
			copy(other.dst, src)
			other.port.open--
		}
		p.open--
		p.Wake()
		other.port.Wake()
	})
}

func (p *mockPort) Settled() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open == 0
}

func (p *mockPort) Busy(int) bool { return !p.Settled() }

func (p *mockPort) Cancel() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cancelled = true
}
