package mesh

import (
	"bytes"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/reach"
	"github.com/activemsg/activemsg/internal/resume"
)

var sampleHello = hello{
	request: request{purpose: forService, lane: 3, service: "echo", position: resume.Position{Received: 9, Attempt: 10}},
	job:     [16]byte{0xaa}, from: process{1, 4}, to: process{2, 5},
	features: featureSet{Offered: 7, Required: 6}, settings: testSettings,
}

func TestHelloLayout(t *testing.T) {
	word := func(low string) string { return low + string(make([]byte, 8-len(low))) }
	want := word("\xaa") + word("") + "\x01\x00\x00\x00\x02\x00\x00\x00" +
		word("\x04") + word("\x05") + word("\x07") + word("\x06") + word("\x09") + word("\x0a") + "\x05\x03\x04\x00echo" +
		"\x01\x00\x04\x00auto" + "\x02\x00\x04\x00auto" +
		"\x03\x00\x08\x00" + word("\x01") + "\x04\x00\x08\x00" + word("\x00\x40") +
		"\x05\x00\x08\x00" + word("\x00\x00\x10") + "\x06\x00\x08\x00" + word("\x00\x04") +
		"\x07\x00\x08\x00" + word("\x00\x00\x00\x40") + "\x08\x00\x08\x00" + word("\x00\xca\x9a\x3b")
	assert.Equal(t, []byte(want), sampleHello.encode())
}

func TestParseHello(t *testing.T) {
	encoded := slices.Clip(sampleHello.encode())
	settingsAt := bytes.Index(encoded, []byte("echo")) + len("echo")
	unknown := appendValue(nil, 999, []byte("from a later release"))
	h, err := parseHello(slices.Concat(encoded[:settingsAt], unknown, encoded[settingsAt:], unknown))
	require.NoError(t, err)
	assert.Equal(t, sampleHello, h)

	for n := range encoded {
		_, err := parseHello(encoded[:n])
		require.ErrorIs(t, err, errs.ErrCorrupt, "cut at %d", n)
	}
	withoutLast := slices.Clip(encoded[:len(encoded)-12])
	for name, b := range map[string][]byte{
		"repeated":     appendNumber(encoded, keyLanes, 1),
		"short number": appendValue(withoutLast, keyHeartbeat, []byte{1}),
		"huge number":  appendNumber(withoutLast, keyHeartbeat, -1),
	} {
		_, err := parseHello(b)
		assert.ErrorIs(t, err, errs.ErrCorrupt, name)
	}
}

func FuzzHello(f *testing.F) {
	f.Add(sampleHello.encode())
	f.Add(hello{}.encode())
	f.Add(appendValue(sampleHello.encode(), 999, []byte("later")))
	f.Fuzz(func(t *testing.T, b []byte) {
		h, err := parseHello(b)
		if err != nil {
			require.ErrorIs(t, err, errs.ErrCorrupt)
			return
		}
		again, err := parseHello(h.encode())
		require.NoError(t, err)
		require.Equal(t, h, again)

		here, err := agree(sampleHello, h)
		there, otherErr := agree(h, sampleHello)
		require.Equal(t, here, there)
		if err != nil {
			require.ErrorIs(t, err, errs.ErrMismatch)
			require.ErrorIs(t, otherErr, errs.ErrMismatch)
		} else {
			require.NoError(t, here.check())
		}
	})
}

// Each of these hellos also has a setting that differs, which would fail the
// pair if the listener took the hello for one from the real rank.
func TestRefusedHelloHarmsNobody(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*hello)
		kind   error
		text   string
	}{
		"unknown purpose":     {func(h *hello) { h.purpose = 200 }, errRemote, "does not know purpose 200"},
		"without a rank":      {func(h *hello) { h.purpose, h.from.rank = 200, -1 }, errRemote, "does not know purpose 200"},
		"offset":              {func(h *hello) { h.position.Received = 8 }, errRemote, "cannot resume a stream at offset 8"},
		"from an earlier one": {func(h *hello) { h.from.incarnation-- }, errs.ErrExpelled, ""},
		"from a later one":    {func(h *hello) { h.from.incarnation++ }, errTooEarly, "has not heard of rank 1 (incarnation 2)"},
		"to an earlier one":   {func(h *hello) { h.to.incarnation-- }, errRemote, "to rank 0 (incarnation 0)"},
		"to a later one":      {func(h *hello) { h.to.incarnation++ }, errRemote, "to rank 0 (incarnation 2)"},
		"another job":         {func(h *hello) { h.job[0]++ }, errRemote, "takes no hello"},
		"from itself":         {func(h *hello) { h.from = h.to }, errRemote, "takes no hello"},
	} {
		t.Run(name, func(t *testing.T) {
			ranks := startAll(t, 2, nil)
			send := func() {
				h := ranks[1].helloTo(ranks[0].process, request{purpose: forLink})
				h.settings.Window++
				c.change(&h)
				raw, err := reachUnix(t.Context(), ranks[0].self)
				require.NoError(t, err)
				defer raw.Close()
				conn, _, err := ranks[1].config.Credentials.Client(t.Context(), raw, h.encode())
				require.NoError(t, err)
				outcome, err := readNote(conn)
				require.NoError(t, err)
				require.ErrorIs(t, outcome, c.kind)
				require.ErrorContains(t, outcome, c.text)
			}
			send()
			ranks[1].Connect(0)
			expectLinks(t, ranks, Shm, false)
			send()
			assert.NoError(t, ranks[1].Check(t.Context(), 0))
		})
	}
}

func TestDiallerChecksTheAnswer(t *testing.T) {
	mine := hello{from: process{0, 1}, to: process{1, 5}, settings: testSettings}
	check := func(want reach.Identity, change func(*hello)) error {
		theirs := hello{from: mine.to, to: mine.from, settings: testSettings}
		change(&theirs)
		who, err := checkAnswer(mine, theirs)
		assert.Equal(t, want, who)
		return err
	}
	assert.NoError(t, check(reach.Sought, func(*hello) {}))
	assert.Error(t, check(reach.Other, func(h *hello) { h.job[0]++ }))
	assert.Error(t, check(reach.Other, func(h *hello) { h.from.rank++ }))
	assert.Error(t, check(reach.Other, func(h *hello) { h.from.incarnation++ }))
	assert.ErrorIs(t, check(reach.Sought, func(h *hello) { h.to.incarnation++ }), errs.ErrCorrupt)
	err := check(reach.Unknown, func(h *hello) { h.from.incarnation-- })
	require.Error(t, err)
	assert.False(t, final(err), err)
}

func TestNotes(t *testing.T) {
	for _, kind := range []error{nil, errs.ErrExpelled, errSurplus, errs.ErrMismatch, errTooEarly, errRemote} {
		var b bytes.Buffer
		require.NoError(t, sendNote(&b, kind))
		outcome, err := readNote(&b)
		require.NoError(t, err)
		assert.ErrorIs(t, outcome, kind)
	}
	outcome, err := readNote(bytes.NewReader([]byte{200, 3, 0, 'w', 'h', 'y'}))
	require.NoError(t, err)
	assert.Equal(t, remoteError{errRemote, "why"}, outcome)
}

func TestRefusedResumeHarmsNobody(t *testing.T) {
	ranks := startAll(t, 2, func(c *Config) { c.Settings.Transport = TCP })
	ranks[1].Connect(0)
	expectLinks(t, ranks, TCP, false)
	listener := ranks[0].config.Streams.(*streams)
	resumeWith := func(secret string, change func(*hello)) error {
		h := ranks[1].helloTo(ranks[0].process, request{purpose: forLink, position: resume.Position{Attempt: 2, Received: 100}})
		change(&h)
		raw, err := net.Dial("tcp", ranks[0].self.tcp.String())
		require.NoError(t, err)
		defer raw.Close()
		credentials := auth.Credentials{Secret: []byte(secret)}
		conn, _, err := credentials.Client(t.Context(), raw, h.encode())
		if err != nil {
			return err
		}
		return expectOK(conn)
	}
	require.Equal(t, resume.Position{Attempt: 1}, <-listener.offers)

	assert.ErrorIs(t, resumeWith("guess", func(*hello) {}), errs.ErrAuth)
	assert.ErrorIs(t, resumeWith("secret", func(h *hello) { h.from.incarnation-- }), errs.ErrExpelled)
	assert.ErrorIs(t, resumeWith("secret", func(h *hello) { h.from.incarnation++ }), errTooEarly)
	assert.ErrorContains(t, resumeWith("secret", func(h *hello) { h.position.Received++ }), "never sent")
	assert.ErrorContains(t, resumeWith("secret", func(h *hello) { h.purpose, h.lane = forLane, 3 }), "never sent")
	assert.ErrorContains(t, resumeWith("secret", func(h *hello) { h.position.Attempt = resume.MaxAttempt + 1 }), "beyond any")

	// The next offer is this one, so none of those got through.
	require.NoError(t, resumeWith("secret", func(h *hello) { h.position.Attempt = 3 }))
	assert.Equal(t, resume.Position{Attempt: 3, Received: 100}, <-listener.offers)
}
