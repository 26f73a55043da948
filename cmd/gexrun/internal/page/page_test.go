package page

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
)

func TestLargeJobsAreDrawnInBlocks(t *testing.T) {
	job := Job{Ranks: make([]Rank, 130)}
	s := &gex.Stats{Peers: make([]gex.PeerStats, len(job.Ranks))}
	s.Peers[3].Sent.Messages, s.Peers[5].Sent.Messages, s.Peers[129].Received.Messages = 2, 3, 900
	job.Ranks[1].Stats = s
	var html strings.Builder
	require.NoError(t, Write(&html, job))
	assert.Contains(t, html.String(), `class="s1" title="0-2 → 3-5: 5"`)
	assert.Contains(t, html.String(), `class="s8" title="129-129 → 0-2: 900"`, "the receiver speaks for a rank that never answered")
	assert.Equal(t, 129, strings.Count(html.String(), "never answered"))
}
