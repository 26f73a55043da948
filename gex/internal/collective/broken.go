package collective

import (
	"errors"
	"fmt"
	"math"

	"github.com/activemsg/activemsg/internal/errs"
)

// A broken-team record (kindBroken) tells a member that its team has failed for
// good. Its word is one more than the job rank that is down, or zero. Its body is
// two bitmaps of the team, the late members and the silent ones, and then the cause
// as errs.Append encodes it.

func (t *Team) bitmapSize() int { return min((t.Size()+7)/8, maxBody/4) }

func (t *Team) brokenRecord(number uint64, cause error) header {
	var word uint64
	if down, ok := errors.AsType[*errs.PeerError](cause); ok {
		word, cause = uint64(down.Rank)+1, down.Err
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
	record := errs.Append(append(startRecord(nil, kindBroken, 0, t.id, number, word), bitmaps...), cause)
	return record[:min(len(record), MaxRecord)]
}

func (t *Team) receiveBroken(peer int, h header) error {
	n, body := t.bitmapSize(), h.body()
	if len(body) < 2*n || h.word() > math.MaxInt32 {
		return corrupt("a malformed record of a broken team")
	}
	var sets [2][]int
	for i := range sets {
		for r, jobRank := range t.members[:min(t.Size(), 8*n)] {
			if body[i*n+r/8]&(1<<(r%8)) != 0 {
				sets[i] = append(sets[i], jobRank)
			}
		}
	}
	cause := errs.Decode(body[2*n:])
	if sets[0] != nil || sets[1] != nil {
		cause = errs.Reworded(errors.Join(cause, &errs.AbsentError{Late: sets[0], Silent: sets[1]}), cause.Error()) // its text names them already
	}
	if h.word() > 0 {
		t.node.net.Lost(int(h.word() - 1))
		cause = &errs.PeerError{Rank: int(h.word() - 1), Err: cause}
	} else {
		cause = fmt.Errorf("rank %d gave up: %w", t.members[peer], cause)
	}
	t.fail(max(h.number(t.state().number()), 1), cause)
	return nil
}
