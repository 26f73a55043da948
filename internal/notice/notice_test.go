package notice

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSend(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	description, err := Describe(w, int(w.Fd()))
	require.NoError(t, err)
	want := Notice{Kind: Aborted, Rank: 3, Peer: 1, Text: "two\n\"lines\""}
	NewSender(description + "0").Send(Notice{Text: "for another pipe"})
	NewSender("").Send(Notice{Text: "for no pipe"})
	NewSender(description).Send(want)
	w.Close()

	line, err := io.ReadAll(r)
	require.NoError(t, err)
	got, ok := Parse(strings.TrimSpace(string(line)))
	assert.True(t, ok)
	assert.Equal(t, want, got)
}

func TestLongTextIsCut(t *testing.T) {
	assert.LessOrEqual(t, len(Notice{Text: strings.Repeat("\x00é", 9999)}.Line()), maxLine)
}
