package member

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
)

const forever = 1000 * time.Hour

func (w *world) downAt(rank, peer int) error { return w.nodes[rank].links[peer].down }

// enter has the ranks take part. The map gains each one's outcome as the world runs.
func (w *world) enter(ranks []int, poll Poll) map[int]Outcome {
	outcomes := map[int]Outcome{}
	for _, rank := range ranks {
		w.nodes[rank].Enter(poll, func(o Outcome) {
			outcomes[rank] = o
			w.nodes[rank].Accept(poll.Team, o.Round)
		})
	}
	return outcomes
}

// agree returns each rank's outcome.
func (w *world) agree(ranks []int, poll Poll) []Outcome {
	entered := w.enter(ranks, poll)
	w.run(10 * heartbeat)
	outcomes := make([]Outcome, len(w.nodes))
	for rank, o := range entered {
		outcomes[rank] = o
	}
	return outcomes
}

func TestNewsOutlivesTheOverlay(t *testing.T) {
	const size = 32
	w := newWorld(size, 1, nil)
	w.local = true
	w.run(heartbeat)
	assert.Len(t, w.nodes[0].contacts, 9, "links at distances 1, 2, 4, 8 and 16")
	living := []int{3, 10, 29} // no two of them are neighbours
	for rank := range size {
		if !slices.Contains(living, rank) {
			w.nodes[rank].end(nil)
		}
	}
	w.run(time.Second)
	for _, rank := range living {
		for peer := range size {
			assert.Equal(t, slices.Contains(living, peer), w.downAt(rank, peer) == nil, "rank %d of %d", rank, peer)
		}
	}
	outcomes := w.agree(living, Poll{Members: upTo(size), Electorate: upTo(size)})
	for _, rank := range living {
		assert.Equal(t, Outcome{Survivors: living}, outcomes[rank], "ranks that exited have no vote")
	}
}

func TestNewsDoesNotOvertakeLastRecords(t *testing.T) {
	w := newWorld(3, 1, nil)
	w.nodes[0].receive(1, w.nodes[0].encodeNews(2, Exited, errs.ErrDeparted))
	w.run(engine.DepartureLinger + newsDelay/2)
	require.NoError(t, w.downAt(0, 2))
	w.run(newsDelay)
	assert.ErrorIs(t, w.downAt(0, 2), errs.ErrDeparted)
}

// The news may come before this rank's own redial is refused, and must not cost what it knows.
func TestARankThatHeardTheDeadLatelyKnowsOfAnExit(t *testing.T) {
	// Of 12 ranks, 1 has a link to rank 0, and 3 has none.
	for listener, want := range map[int]Fate{1: Exited, 3: Vanished} {
		w := newWorld(12, 1, nil)
		w.run(heartbeat)
		w.nodes[listener].links[0].suspended = true
		w.nodes[listener].receive(5, w.nodes[0].encodeNews(0, Vanished, errors.New("connection refused")))
		assert.Equal(t, want, w.nodes[listener].fates[0], "rank %d", listener)
	}
}

// A lane may be slow to connect, or have been forgotten by a firewall.
func TestAnExitCountsThoughALaneWasSilent(t *testing.T) {
	w := newWorld(2, 1, nil)
	w.stallLanes(0, 1, forever)
	w.run(2 * freshBeats * beat)
	require.Greater(t, w.nodes[0].contacts[0].Silence, freshBeats)
	w.nodes[1].end(nil)
	outcomes := w.agree([]int{0}, Poll{Members: upTo(2), Electorate: upTo(2)})
	assert.Equal(t, Outcome{Survivors: []int{0}}, outcomes[0])
}

// Otherwise it would pass the news on as that of a broken link, which outweighs it.
func TestNewsOfAnEndSettlesALinkThatHasJustBroken(t *testing.T) {
	w := newWorld(12, 1, nil)
	n := w.nodes[1]
	n.Down(0, Broken, errors.New("it hung up"))
	n.receive(5, n.encodeNews(0, Vanished, errors.New("connection refused")))
	assert.Equal(t, Exited, n.spreadAs[0])
}

func TestARankThatEndsBeforeItsFirstLinkHasVanished(t *testing.T) {
	// Of 12 ranks, 3 has no link to rank 0.
	for _, c := range []struct{ news, want Fate }{{alive, Vanished}, {Vanished, Vanished}, {Broken, Broken}, {Rejected, Broken}} {
		w := newWorld(12, 1, nil)
		n := w.nodes[3]
		w.local, w.nodes[0].ended = true, true
		n.Down(0, Broken, errors.New("connecting: it hung up"))
		if c.news != alive {
			n.receive(5, n.encodeNews(0, c.news, errors.New("it is down")))
		}
		for n.checking[0] {
			w.run(time.Millisecond)
		}
		assert.Equal(t, c.want, n.fates[0], "after news of fate %d", c.news)
	}
}

func TestNewsSpreadsWhoIsOwedRecords(t *testing.T) {
	// Of 12 ranks, 3 and 5 have no link to rank 0. Its goodbye names rank 3.
	w := newWorld(12, 1, nil)
	w.nodes[1].Fail(0, peer.DecodeCause(errs.Append([]byte{1, 0, 1 << 3}, errs.ErrDeparted)))
	w.run(newsDelay / 2)
	require.ErrorIs(t, w.downAt(5, 0), errs.ErrDeparted)
	require.NoError(t, w.downAt(3, 0))
	w.run(engine.DepartureLinger + newsDelay)
	assert.Error(t, w.downAt(3, 0))
}

func TestSilence(t *testing.T) {
	w := newWorld(8, 1, nil)
	w.run(5 * heartbeat)
	w.partition(1, forever)
	w.run(12 * beat)
	for _, n := range w.nodes {
		require.Empty(t, n.fates)
	}
	w.run(2*beat + time.Second)
	for rank := 1; rank < 8; rank++ {
		require.ErrorIs(t, w.downAt(rank, 0), errs.ErrSilent)
		assert.Len(t, w.nodes[rank].fates, 1)
	}
}

func TestOnlyAMajorityGoesOn(t *testing.T) {
	for _, c := range []struct{ size, cut int }{{5, 2}, {4, 2}, {12, 7}} {
		w, all := newWorld(c.size, 1, nil), upTo(c.size)
		w.partition(setOf(all[:c.cut]), forever)
		outcomes, lenient := w.agree(all, Poll{Members: all, Electorate: all}), w.agree(all, Poll{Members: all})
		for _, side := range [][]int{all[:c.cut], all[c.cut:]} {
			for _, rank := range side {
				assert.Equal(t, Outcome{Survivors: side, Round: 1}, lenient[rank])
				if 2*len(side) > c.size {
					assert.Equal(t, Outcome{Survivors: side}, outcomes[rank])
				} else {
					assert.ErrorIs(t, outcomes[rank].Err, errs.ErrNoMajority)
				}
			}
		}
	}
}

func TestBadBytesCostTheirSender(t *testing.T) {
	w, all := newWorld(6, 1, nil), upTo(6)
	w.nodes[1].Fail(0, errs.ErrCorrupt)
	w.run(time.Second)
	outcomes := w.agree(all, Poll{Members: all, Electorate: all})
	require.ErrorIs(t, outcomes[0].Err, errs.ErrNoMajority)
	for _, o := range outcomes[1:] {
		assert.Equal(t, Outcome{Survivors: all[1:]}, o)
	}
}

func TestARankWithSeveralBrokenPathsGoesItself(t *testing.T) {
	j := newJob(6, 1, nil)
	for other := 1; other <= 2; other++ {
		j.cut(0, other, forever)
	}
	assert.Equal(t, setOf(upTo(6)[1:]), j.settle())
	assert.NoError(t, j.fault)
}

func TestARankThatTakesNoConnectionsCostsNoRank(t *testing.T) {
	w := newWorld(8, 1, nil)
	w.nodes[1].pause(5*heartbeat, true)
	w.nodes[6].Send(1, []byte{pingRecord}) // they have no link yet
	w.run(5*heartbeat - beat)
	w.cut(1, 6, heartbeat/2) // its earlier silence does not count against the path
	w.run(3 * heartbeat)
	for _, n := range w.nodes {
		assert.Empty(t, n.fates)
	}
	assert.True(t, w.nodes[6].links[1].linked)
}

func TestAWitnessVouchesForARankThatItHearsOutOfBand(t *testing.T) {
	w := newWorld(8, 1, nil)
	w.nodes[1].heldUp = true
	w.nodes[1].pause(5*heartbeat, true)
	w.nodes[6].Send(1, []byte{pingRecord}) // they have no link yet
	w.run(8 * heartbeat)
	for _, n := range w.nodes {
		assert.Empty(t, n.fates)
	}
}

// Such a rank may be hearing this one, and would take its end for an exit.
func TestAgreementIsHeldForARankThatWasHeardOutOfBand(t *testing.T) {
	w := newWorld(3, 1, nil)
	w.nodes[2].heldUp = true
	w.nodes[2].pause(forever, true)
	w.run(2 * heartbeat)
	n, decided := w.nodes[0], false
	n.receive(1, n.encodeNews(2, Rejected, errs.ErrSilent))
	n.Enter(Poll{Members: upTo(3)}, func(Outcome) { decided = true })
	w.nodes[1].Enter(Poll{Members: upTo(3)}, func(Outcome) {})
	w.run(freshBeats * beat)
	require.False(t, decided)
	w.run(2 * beat)
	assert.True(t, decided)
}

func TestOnlyAVerdictThatTheJobSharesIsConfirmed(t *testing.T) {
	w := newWorld(4, 1, nil)
	w.cut(1, 2, forever)
	w.run(3 * heartbeat)
	for _, rank := range []int{0, 1, 3} {
		assert.ErrorIs(t, w.downAt(rank, 2), errs.ErrSilent)
		assert.False(t, errs.IsUnconfirmed(w.downAt(rank, 2)))
		assert.True(t, errs.IsUnconfirmed(w.downAt(2, rank)))
	}
}

func TestAFirewallThatRefusesIsNoExit(t *testing.T) {
	w := newWorld(3, 1, nil)
	w.cut(0, 1, heartbeat/2)
	w.nodes[0].Refused(1, true, errors.New("connection refused"))
	w.run(3 * heartbeat)
	for _, n := range w.nodes {
		assert.Empty(t, n.fates)
	}
}

func TestARefusalCountsAgainOnceTheRankIsKnownToHaveBeenReached(t *testing.T) {
	for _, gap := range []time.Duration{0, time.Millisecond} {
		w := newWorld(2, 1, nil)
		w.run(heartbeat)
		w.cut(0, 1, forever)
		w.nodes[0].Refused(1, false, errors.New("it was never reached"))
		w.run(gap)
		require.NoError(t, w.downAt(0, 1), "it may dial again")
		w.nodes[0].Refused(1, true, mesh.ErrGone)
		w.run(time.Millisecond)
		assert.ErrorIs(t, w.downAt(0, 1), mesh.ErrGone)
	}
}

func TestAgreementResumesAfterADeadline(t *testing.T) {
	w, poll := newWorld(3, 1, nil), Poll{Members: upTo(3)}
	w.nodes[0].Enter(poll, func(Outcome) {})
	w.run(time.Second)
	assert.Equal(t, "ranks 1, 2", w.nodes[0].Awaited(poll.Team))
	for _, o := range w.agree(upTo(3), poll) {
		assert.Equal(t, Outcome{Survivors: upTo(3)}, o)
	}
}

func FuzzParse(f *testing.F) {
	m, commit := new(Machine), viewMessage{Commit: true}.encode()
	newcomer := []directory.Applicant{{Rank: 7, Token: 9}}
	records := [][]byte{
		m.encodeNews(2, Exited, errs.ErrAborted),
		m.encodeNews(0, Rejected, errs.ErrSilent),
		m.encodeRank(askRecord, 2),
		le.AppendUint64(le.AppendUint32([]byte{askRecord}, 7), 0),
		le.AppendUint64(le.AppendUint32([]byte{askRecord}, 7), 2),
		append(m.encodeRank(findingRecord, 2), byte(Alive)),
		append(agreementID{}.encode(readyRecord), 1),
		append(agreementID{}.encode(dropRecord), 4),
		append(agreementID{}.encode(decisionRecord), 0, 0, 0, 0, 3),
		viewMessage{Propose: &directory.Change{Failed: []int{0}, Leaving: []int{3}, Joined: newcomer}}.encode(),
		viewMessage{Report: &report{Down: []byte{1}, Accepted: &proposal{}, Wishes: wishes{Admit: newcomer}}}.encode(),
		viewMessage{Step: 1, Report: &report{Down: []byte{0}}}.encode(),
	}
	for _, body := range badViewRecords {
		records = append(records, append([]byte{viewRecord}, body...))
	}
	for _, record := range records {
		f.Add(record, commit)
	}
	f.Fuzz(func(t *testing.T, record, next []byte) {
		feedOpenJob(t, record, next)
		w := newWorld(3, 1, nil)
		n := w.nodes[0]
		n.Enter(Poll{Members: upTo(3)}, func(Outcome) {})
		n.Refused(2, true, errors.New("connection refused"))
		if _, err := n.Parse(1, record); err != nil && !errors.Is(err, errs.ErrExpelled) {
			require.ErrorIs(t, err, errs.ErrCorrupt)
		}
		n.receive(1, record)
		w.run(heartbeat)
	})
}
