package member

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/errs"
)

// Of 8 ranks, 2 has no link to 5 or 7, so it has no reason of its own to hold. If it had its team
// while the others hold, and they were killed, 5 and 7 would count those exits and go on too.
func TestNoSurvivorHasItsTeamWhileAnotherHolds(t *testing.T) {
	w, poll := newWorld(8, 1, nil), Poll{Members: upTo(8), Electorate: upTo(8)}
	w.run(heartbeat)
	w.partition(1<<5|1<<7, forever)
	survivors := []int{0, 1, 2, 3, 4, 6}
	for _, silent := range []int{5, 7} {
		w.nodes[2].receive(1, w.nodes[2].encodeNews(silent, Rejected, errs.ErrSilent))
	}
	outcomes := w.enter(survivors, poll)
	w.run(freshBeats * beat)
	require.Zero(t, w.nodes[2].holdUntil)
	require.Empty(t, outcomes)
	w.run(2 * beat)
	for _, rank := range survivors {
		assert.Equal(t, Outcome{Survivors: survivors}, outcomes[rank], "rank %d", rank)
	}
}

// The leader's decision may travel faster than the news of its verdict.
func TestASurvivorHoldsThoughItWasReadyBeforeAVerdict(t *testing.T) {
	// Of 12 ranks, 0 has no link to rank 6, and 5 has one.
	w, poll := newWorld(12, 1, nil), Poll{Members: upTo(12), Electorate: upTo(12)}
	w.run(heartbeat)
	survivors := slices.Delete(upTo(12), 6, 7)
	outcomes := w.enter(survivors, poll)
	w.run(time.Second)
	w.partition(1<<6, forever)
	w.nodes[0].receive(1, w.nodes[0].encodeNews(6, Rejected, errs.ErrSilent))
	w.run(freshBeats * beat)
	require.Empty(t, outcomes)
	assert.Contains(t, w.nodes[5].Awaited(poll.Team), "to stop counting on this one")
	w.run(2 * beat)
	for _, rank := range survivors {
		assert.Equal(t, Outcome{Survivors: survivors}, outcomes[rank], "rank %d", rank)
	}
}

func TestALeaderAsksAgainForARankThatIsGivenUpMeanwhile(t *testing.T) {
	w, poll := newWorld(5, 1, nil), Poll{Members: upTo(5), Electorate: upTo(5)}
	w.run(heartbeat)
	survivors := upTo(3)
	outcomes := w.enter(upTo(4), poll)
	w.partition(1<<4, forever)
	w.nodes[0].receive(1, w.nodes[0].encodeNews(4, Rejected, errs.ErrSilent))
	w.run(freshBeats * beat)
	w.partition(1<<3, forever)
	w.nodes[0].receive(1, w.nodes[0].encodeNews(3, Rejected, errs.ErrSilent))
	w.nodes[0].holdUntil = 0 // Only the others can hold it back now.
	w.run(freshBeats * beat)
	require.Empty(t, outcomes)
	assert.Contains(t, w.nodes[0].Awaited(poll.Team), "ranks 1, 2 to give up the members that are left out")
	w.run(2 * beat)
	for _, rank := range survivors {
		assert.Equal(t, Outcome{Survivors: survivors}, outcomes[rank], "rank %d", rank)
	}
}

func TestARequestThatFitsNoAgreementCostsItsSender(t *testing.T) {
	for name, c := range map[string]struct {
		from   int
		id     agreementID
		bitmap []byte
	}{
		"from another than the leader": {2, agreementID{}, []byte{1}},
		"for another team":             {0, agreementID{team: 1}, []byte{4}},
		"with too long a bitmap":       {0, agreementID{}, []byte{4, 0}},
	} {
		w := newWorld(3, 1, nil)
		w.nodes[1].Enter(Poll{Members: upTo(3)}, func(Outcome) {})
		w.nodes[1].receive(c.from, append(c.id.encode(dropRecord), c.bitmap...))
		assert.ErrorIs(t, w.downAt(1, c.from), errs.ErrCorrupt, name)
	}
}

func TestARankThatADecisionShowsToHaveEndedHasNoVote(t *testing.T) {
	n, poll := newWorld(3, 1, nil).nodes[1], Poll{Members: upTo(3), Electorate: upTo(3)}
	n.Enter(poll, func(Outcome) {})
	n.receive(0, append(agreementID{}.encode(decisionRecord), 0, 0, 0, 0, 0b011))
	assert.Equal(t, Exited, n.fates[2])

	// A decision that lacks votes shows nothing, so the news must say whether to hold.
	n = newWorld(3, 1, nil).nodes[1]
	n.Enter(poll, func(Outcome) {})
	n.receive(0, append(agreementID{}.encode(decisionRecord), 1, 0, 0, 0, 0b011))
	assert.Equal(t, alive, n.fates[2])
}

func TestASenderOfBadBytesCannotCountTheOthersExits(t *testing.T) {
	w, poll := newWorld(3, 1, nil), Poll{Members: upTo(3), Electorate: upTo(3)}
	w.run(heartbeat)
	w.partition(1<<2, beat/2) // It does not hear that it was given up.
	w.nodes[0].receive(2, []byte{0xff})
	outcomes := map[int]Outcome{}
	for rank, n := range w.nodes {
		n.Enter(poll, func(o Outcome) {
			outcomes[rank] = o
			n.After(10*time.Millisecond, func() { n.end(nil) })
		})
	}
	w.run(5 * heartbeat)
	assert.Equal(t, Outcome{Survivors: upTo(2)}, outcomes[0])
	assert.ErrorIs(t, outcomes[2].Err, errs.ErrNoMajority)
}

// Such a leader spreads no verdict, so its request to drop ranks could never be met.
func TestARankThatMissedItsLeadersWithdrawalDoesNotWait(t *testing.T) {
	w := newWorld(16, 1, nil)
	w.run(heartbeat)
	w.cut(0, 2, 20*beat)
	w.cut(0, 14, 20*beat)
	w.run(6 * beat)
	w.partition(1<<7, 16*beat)
	w.run(4 * heartbeat)
	require.True(t, w.nodes[0].withdrawn)
	for rank, o := range w.agree(upTo(16), Poll{Members: upTo(16)}) {
		assert.Contains(t, o.Survivors, rank)
	}
}
