package peer

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

var (
	duration  = flag.Duration("stress.time", 0, "how long to go on with random seeds")
	firstSeed = flag.Uint64("stress.seed", 0, "run this seed alone, or with -stress.seeds start from it")
	seedCount = flag.Uint64("stress.seeds", 0, "how many seeds to run")
)

// pattern has no short period, so bytes that slip are noticed.
var pattern = func() []byte {
	b := make([]byte, 32<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// content is the payload of the message or transfer with that number and size.
func content(number, size int) []byte { return pattern[number%1000:][:size] }

// traffic is what one rank sends the other: numbered messages of all sizes, and
// unordered transfers, as puts and gets are.
type traffic struct {
	from           *simRank
	route          *xmit.Route
	sent, received int
	landed         []int // for each transfer, the bytes that are still to land
	sources        int   // of transfers that are not done
	fault          error
}

func newTraffic(from, to *simRank) *traffic {
	tr := &traffic{from: from}
	d := to.cfg.Dispatcher
	_ = d.Register(&dispatch.Handler{Name: "h", HeaderSize: 8, Endpoint: d.Endpoints()[0]}, func(_ *dispatch.Delivery, header, payload []byte) error {
		if number := int(wire.Word(header, 0)); number != tr.received || !bytes.Equal(payload, content(number, len(payload))) {
			tr.fault = cmp.Or(tr.fault, fmt.Errorf("message %d came in place of %d, or damaged", number, tr.received))
		}
		tr.received++
		return nil
	})
	to.OnBulk(wire.MemoryKinds, func(_ int, h wire.Head, body []byte, n int) (Sink, error) {
		if len(body) != 16 || wire.Word(body, 0) >= uint64(len(tr.landed)) || wire.Word(body, 1) > 16<<10 || n > 8<<10 {
			return nil, wire.Malformed(h, "no such transfer")
		}
		s := &piece{traffic: tr, number: int(wire.Word(body, 0)), offset: int(wire.Word(body, 1)), bytes: make([]byte, n)}
		rest := gather.Slice(s.bytes)
		s.rest = &rest
		return s, nil
	})
	tr.route, _ = from.peer().Outbox.Open("", "", dispatch.Signature{Name: "h"}.Append(nil), 8)
	return tr
}

type piece struct {
	cursorSink
	*traffic
	number, offset int
	bytes          []byte
}

func (p *piece) Done(err error) {
	p.landed[p.number] -= len(p.bytes)
	if err == nil && !bytes.Equal(p.bytes, content(p.number, p.offset+len(p.bytes))[p.offset:]) {
		p.fault = cmp.Or(p.fault, fmt.Errorf("transfer %d is damaged", p.number))
	}
}

// A source is a transfer's memory, which is overwritten as soon as it is free.
type source struct {
	traffic *traffic
	bytes   []byte
}

func (s *source) Done(int, error) {
	clear(s.bytes)
	s.traffic.sources--
}

func (s *source) transfer(tr *traffic, payload []byte, framer xmit.Framer) *xmit.Transfer {
	s.traffic, s.bytes = tr, bytes.Clone(payload)
	tr.sources++
	cursor := gather.Slice(s.bytes)
	return &xmit.Transfer{Source: &cursor, Size: len(payload), Framer: framer}
}

type put struct {
	source
	number int
}

func (p *put) Frame(body []byte, offset, n int) (wire.Head, []byte, int) {
	return wire.NewHead(wire.MemoryKinds, 0), wire.AppendWords(body, uint64(p.number), uint64(offset)), n
}

type large struct {
	xmit.Large
	source
}

// put starts a transfer. It takes every third one's memory back at once, as a handler would.
func (tr *traffic) put(size int) {
	p := &put{number: len(tr.landed)}
	tr.landed = append(tr.landed, size)
	t := p.transfer(tr, content(p.number, size), p)
	tr.route.Outbox.Start(t, xmit.Immediate)
	if p.number%3 == 2 {
		t.Keep(gather.Slice(p.bytes))
		clear(p.bytes)
	}
}

// send returns false if there is no credit.
func (tr *traffic) send(size int, mode xmit.Mode) bool {
	header, payload := wire.AppendWords(nil, uint64(tr.sent)), content(tr.sent, size)
	var err error
	if size <= 900 {
		err = tr.route.Send(tr.route.Head, 0, header, payload, nil, mode)
	} else {
		l := new(large)
		err = tr.route.SendLarge(tr.route.Head, 0, header, l.transfer(tr, payload, l), &l.Large, nil, mode)
		if err != nil {
			tr.sources--
		}
	}
	if err == nil {
		tr.sent++
	} else if !errors.Is(err, errs.ErrNoCredit) {
		tr.fault = cmp.Or(tr.fault, err)
	}
	return err == nil
}

// check follows the end of all faults and all steps.
func (tr *traffic) check() error {
	if down := tr.from.peer().Down(); down != nil {
		return fmt.Errorf("the stream was damaged: %w", down)
	}
	if tr.fault != nil {
		return fmt.Errorf("the stream was damaged: %w", tr.fault)
	}
	for number, left := range tr.landed {
		if left != 0 {
			return fmt.Errorf("no progress: transfer %d lacks %d bytes", number, left)
		}
	}
	if tr.received != tr.sent {
		return fmt.Errorf("no progress: %d of %d messages came", tr.received, tr.sent)
	}
	if tr.sources != 0 {
		return fmt.Errorf("no progress: the memory of %d transfers is not free", tr.sources)
	}
	// The receiver keeps less than a quarter of the window, and the last message may overdraw.
	credit, cost := 0, int(wire.Cost(16))
	for tr.send(0, xmit.ByReader) {
		credit += cost
	}
	if credit <= simWindow*3/4 || credit >= simWindow+cost {
		return fmt.Errorf("credit is not conserved: %d bytes of %d", credit, simWindow)
	}
	return nil
}

// finish runs the world until nothing is left to do. Only a connection that was forgotten
// needs heartbeats for that.
func (w *world) finish(both [2]*traffic) error {
	w.flakiness = 0
	for beats := 0; beats == 0 || w.forgotten && beats < 8; beats++ {
		if beats > 0 {
			w.ranks[0].beat()
			w.ranks[1].beat()
		}
		for steps := 0; w.step(); steps++ {
			if steps > 1_000_000 {
				return errors.New("no progress: the ends never come to rest")
			}
		}
	}
	return errors.Join(both[0].check(), both[1].check())
}

// simulate has both ranks send while connections are reset and forgotten, handshakes are
// cut, and working connections are replaced.
func simulate(t *testing.T, sh *shared, seed uint64, planted bug) (*world, error) {
	w := newWorld(t, sh, seed, 1+int(seed%3), seed%2 == 0)
	w.bug, w.flakiness = planted, 10*w.random.IntN(4)
	both := [2]*traffic{newTraffic(w.ranks[0], w.ranks[1]), newTraffic(w.ranks[1], w.ranks[0])}
	for range 150 {
		switch tr, n := both[w.random.IntN(2)], w.random.IntN(100); {
		case n < 25:
			tr.send(w.random.IntN(1<<w.random.IntN(14)), xmit.Mode(w.random.IntN(5)))
		case n < 29:
			tr.put(1 + w.random.IntN(12<<10))
		case n < 33 && len(w.ends) > 0:
			w.ends[w.random.IntN(len(w.ends))].sever(w.random.IntN(8) > 0, w.random.IntN(8) > 0)
		case n < 36:
			for range 1 + 4*w.random.IntN(2) { // after several, the end dials beside its connection
				tr.from.beat()
			}
		default:
			for range 1 + w.random.IntN(8) {
				w.step()
			}
		}
	}
	return w, w.finish(both)
}

// TestStress runs some hundreds of seeds, or as many as its flags ask for.
func TestStress(t *testing.T) {
	first, count := *firstSeed, *seedCount
	switch {
	case count > 0:
	case first > 0:
		count = 1
	case *duration > 0:
		first = uint64(rand.Uint32())
	case os.Getenv("GEX_TEST_FULL") == "1":
		count = 20_000
	default:
		count = 300
	}
	seed := first
	for began := time.Now(); (seed < first+count || time.Since(began) < *duration) && !t.Failed(); {
		synctest.Test(t, func(t *testing.T) {
			for sh, end := newShared(), seed+100; seed < end && (seed < first+count || *duration > 0); seed++ {
				_, err := simulate(t, sh, seed, noBug)
				assert.NoError(t, err, "stress.seed=%d", seed)
			}
		})
	}
	t.Logf("seeds %d to %d", first, seed-1)
}

func TestAResetAtEveryOffset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newShared()
		for _, checksum := range []bool{false, true} {
			for offset, total := 0, 1; offset < total; offset++ {
				w := newWorld(t, sh, uint64(offset), 1, checksum)
				w.resetAt = offset
				both := [2]*traffic{newTraffic(w.ranks[0], w.ranks[1]), newTraffic(w.ranks[1], w.ranks[0])}
				for _, tr := range both {
					tr.put(77)
					for _, size := range []int{0, 13, 1001} {
						require.True(t, tr.send(size, xmit.Immediate))
					}
				}
				require.NoError(t, w.finish(both), "offset %d, checksums %v", offset, checksum)
				if offset == 0 {
					total = int(w.ranks[1].peer().allStreams()[0].Received())
					require.Greater(t, total, 1200)
				}
			}
		}
	})
}

func TestASeedRepeatsItsTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newShared()
		for seed := range uint64(20) {
			first, _ := simulate(t, sh, seed, noBug)
			again, _ := simulate(t, sh, seed, noBug)
			require.Equal(t, first.trace, again.trace, seed)
		}
	})
}

func TestTheSimulatorSeesPlantedBugs(t *testing.T) {
	for planted, symptom := range map[bug]string{skipsBytes: "damaged", forgetsSeen: "damaged", losesAnEnd: "no progress"} {
		synctest.Test(t, func(t *testing.T) {
			sh, seen := newShared(), false
			for seed := uint64(0); seed < 2000 && !seen; seed++ {
				_, err := simulate(t, sh, seed, planted)
				seen = err != nil && strings.Contains(err.Error(), symptom)
			}
			assert.True(t, seen, "bug %d", planted)
		})
	}
}

func TestWhatIsKeptForResendingIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, newShared(), 1, 1, false)
		w.pipeSize = 1 << 30
		both := [2]*traffic{newTraffic(w.ranks[0], w.ranks[1]), newTraffic(w.ranks[1], w.ranks[0])}
		for w.step() {
		}
		for range 20 {
			both[0].put(10 << 10)
			both[1].put(10 << 10)
			for w.ranks[0].push() || w.ranks[1].push() {
			}
		}
		assert.InDelta(t, simKept+1500, w.written, 1500, "the limit, and at most one frame more")
		assert.NoError(t, w.finish(both), "receipts pass two links that are both at the limit")
	})
}

func TestAnOffsetNeverSentIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, newShared(), 1, 1, false)
		both := [2]*traffic{newTraffic(w.ranks[0], w.ranks[1]), newTraffic(w.ranks[1], w.ranks[0])}
		both[0].put(100)
		for w.step() {
		}
		sender := w.ranks[0]
		require.NoError(t, sender.CheckOffset(1, 0, uint64(w.written)))
		require.ErrorContains(t, sender.CheckOffset(1, 0, uint64(w.written)+1), "cannot go on from offset")
		require.ErrorContains(t, sender.CheckOffset(1, 1, 0), "no lane 1")
		require.NoError(t, w.finish(both))

		w.ranks[1].peer().Outbox.Heartbeat([]uint64{1 << 40})
		for w.step() {
		}
		assert.ErrorIs(t, sender.peer().Down(), errs.ErrCorrupt, "a receipt for it is a bad frame")
	})
}
