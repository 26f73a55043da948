package watchdog

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/status"
	"github.com/activemsg/activemsg/internal/wire"
)

func TestAnyStatusFitsInARecord(t *testing.T) {
	r, many := status.Rank{Rank: 3}, make([]int, 2000)
	for i := range 40 {
		r.Waits = append(r.Waits, status.Wait{What: strings.Repeat("x", 9000), On: many})
		r.Teams = append(r.Teams, status.Team{ID: uint64(i), Members: many})
	}
	body := encode(r)
	assert.LessOrEqual(t, len(body), wire.MaxControl)
	var got status.Rank
	require.NoError(t, json.Unmarshal(body, &got))
	assert.True(t, got.MoreTeams)
	assert.NotEmpty(t, got.Waits)
	assert.Len(t, r.Waits[0].On, len(many), "the original is unchanged")
}

func TestBadAnswerFailsThePeer(t *testing.T) {
	for _, body := range []string{"", "{", `{"rank":2}`, `{"rank":1,"waits":7}`} {
		assert.ErrorIs(t, new(peerStatus).takeAnswer(1, 0, []byte(body)), errs.ErrCorrupt, body)
	}
}
