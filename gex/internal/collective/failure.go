package collective

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/errs"
)

// A fault fails a team's collectives from one number on. Earlier ones still
// finish: a slow member may be in one that the others have left.
type fault struct {
	from uint64
	err  error
	// untold is the cause, while members that were further on when they learnt of
	// it may yet wait for us.
	untold atomic.Pointer[errs.PeerError]
}

func broken(cause error) error { return fmt.Errorf("%w: %w", errs.ErrTeamBroken, cause) }

// fail breaks the team, unless it is already broken from that number, and
// returns the error that stands.
func (t *Team) fail(from uint64, cause error, untold *errs.PeerError) error {
	t.mu.Lock()
	f := t.fault.Load()
	if f == nil || from < f.from {
		f = &fault{from: from, err: broken(cause)}
		f.untold.Store(untold)
		t.fault.Store(f)
		t.alarm.Store(true)
	}
	t.mu.Unlock()
	t.port.Wake()
	return f.err
}

// end fails every collective because of this rank's own doing, and reports
// whether it is the first to do so.
func (t *Team) end(err error) bool {
	t.mu.Lock()
	first := !t.watch.stopped
	if first {
		t.fault.Store(&fault{err: err})
		t.alarm.Store(true)
		t.watch.stop()
	}
	t.mu.Unlock()
	t.port.Wake()
	return first
}

// lose notes that a job rank is gone. A rank that left in good order can have
// finished the collective that we are in, but no later one.
func (t *Team) lose(jobRank int, cause error, orderly bool) {
	if _, member := t.RankOf(jobRank); !member {
		return
	}
	down, from := &errs.PeerError{Rank: jobRank, Err: cause}, t.state().number()
	if !orderly {
		_ = t.fail(max(from, 1), down, nil)
		return
	}
	t.mu.Lock()
	t.departed = append(t.departed, down)
	t.mu.Unlock()
	_ = t.fail(from+1, down, down)
}

// report returns a fault's error to a caller that it stops.
func (t *Team) report(f *fault) error {
	if down := f.untold.Swap(nil); down != nil {
		t.tell(f.from, down)
	}
	return f.err
}

// failure returns why the owner should stop waiting for a peer, if it should.
func (t *Team) failure(peer int) error {
	if f := t.fault.Load(); f != nil && f.from <= t.number {
		return f.err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, down := range t.departed {
		if down.Rank == t.members[peer] {
			return down
		}
	}
	return nil
}

func (t *Team) blame(peer int, what string) error {
	return fmt.Errorf("rank %d sent %w", t.members[peer], corrupt(what))
}

// giveUp ends the owner's collective and returns its error. Unless the news came
// from elsewhere, it tells the other members, which may be waiting for us.
func (t *Team) giveUp(cause error) error {
	t.port.Cancel()
	if f := t.fault.Load(); f != nil && f.from <= t.number {
		return t.report(f)
	}
	return t.abandon(t.number, t.withAbsent(cause))
}

// withAbsent adds to the error of a deadline whom the roll call found missing.
func (t *Team) withAbsent(cause error) error {
	if absent := t.absent(); absent != nil && errors.Is(cause, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", absent, cause)
	}
	return cause
}

func (t *Team) abandon(number uint64, cause error) error {
	t.tell(number, cause)
	return t.fail(number, cause, nil)
}

func (t *Team) tell(number uint64, cause error) {
	record := t.notice(number, cause)
	for r, jobRank := range t.members {
		if r != t.rank {
			t.node.net.Post(jobRank, record)
		}
	}
}

// reasons are the causes that a notice keeps recognisable. Its flag is an index
// plus one, or zero for another cause.
func reasons() []error {
	return []error{errs.ErrDeparted, context.DeadlineExceeded, context.Canceled, errs.ErrMismatch, errs.ErrCorrupt}
}

// A notice's word is one more than the job rank that is down, or zero. Its body
// is two bitmaps of the team, the late and the silent, and then the text.
func (t *Team) bitmapSize() int { return min((t.Size()+7)/8, maxBody/4) }

func (t *Team) notice(number uint64, cause error) header {
	var flag uint8
	for i, reason := range reasons() {
		if flag == 0 && errors.Is(cause, reason) {
			flag = uint8(i + 1)
		}
	}
	var word uint64
	if down, ok := errors.AsType[*errs.PeerError](cause); ok {
		word = uint64(down.Rank) + 1
	}
	n := t.bitmapSize()
	bitmaps := make([]byte, 2*n)
	if absent, ok := errors.AsType[*errs.AbsentError](cause); ok {
		for i, ranks := range [][]int{absent.Late, absent.Silent} {
			for _, jobRank := range ranks {
				if r, _ := t.RankOf(jobRank); r < 8*n {
					bitmaps[i*n+r/8] |= 1 << (r % 8)
				}
			}
		}
	}
	record := append(startRecord(nil, kindBroken, flag, t.id, number, word), bitmaps...)
	record = append(record, cause.Error()...)
	return record[:min(len(record), MaxRecord)]
}

func (t *Team) receiveNotice(peer int, h header) error {
	n, body := t.bitmapSize(), h.body()
	if len(body) < 2*n || int(h.flag()) > len(reasons()) || h.word() > uint64(t.node.size) {
		return corrupt("a malformed notice")
	}
	told := &hearsay{text: fmt.Sprintf("rank %d gave up: %s", t.members[peer], strings.ToValidUTF8(string(body[2*n:]), "?"))}
	reason := errs.ErrTeamBroken
	if h.flag() > 0 {
		reason = reasons()[h.flag()-1]
	}
	if h.word() > 0 {
		reason = &errs.PeerError{Rank: int(h.word() - 1), Err: reason}
	}
	told.causes = append(told.causes, reason)
	var sets [2][]int
	for i := range sets {
		for r, jobRank := range t.members[:min(t.Size(), 8*n)] {
			if body[i*n+r/8]&(1<<(r%8)) != 0 {
				sets[i] = append(sets[i], jobRank)
			}
		}
	}
	if sets[0] != nil || sets[1] != nil {
		told.causes = append(told.causes, &errs.AbsentError{Late: sets[0], Silent: sets[1]})
	}
	_ = t.fail(max(h.number(t.state().number()), 1), told, nil)
	return nil
}

// hearsay is another rank's error.
type hearsay struct {
	text   string
	causes []error
}

func (e *hearsay) Error() string   { return e.text }
func (e *hearsay) Unwrap() []error { return e.causes }
