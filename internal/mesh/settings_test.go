package mesh

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
)

func twoHellos() (a, b hello) {
	return hello{from: process{rank: 0}, settings: testSettings}, hello{from: process{rank: 1}, settings: testSettings}
}

func TestAgreeIsTheSameOnBothRanks(t *testing.T) {
	a, b := twoHellos()
	a.settings.Lanes, b.settings.RingSize, b.settings.Heartbeat = 4, 1<<20, testSettings.Heartbeat/2
	a.features, b.features = featureSet{Offered: 0b011, Required: 0b010}, featureSet{Offered: 0b110}
	for _, hellos := range [][2]hello{{a, b}, {b, a}} {
		got, err := agree(hellos[0], hellos[1])
		require.NoError(t, err)
		assert.Equal(t, testSettings, got)
	}
}

func TestChecksumIsOnIfEitherRankWantsIt(t *testing.T) {
	wantedOn := map[string][]string{"off": nil, "auto": {TCP}, "on": {Shm, Unix, TCP, TLS}}
	a, b := twoHellos()
	for first := range wantedOn {
		for second := range wantedOn {
			a.settings.Checksum, b.settings.Checksum = first, second
			agreed, err := agree(a, b)
			require.NoError(t, err)
			for _, transport := range wantedOn["on"] {
				want := slices.Contains(wantedOn[first], transport) || slices.Contains(wantedOn[second], transport)
				assert.Equal(t, want, agreed.wantsChecksum(transport), "%s and %s on %s", first, second, transport)
			}
		}
	}
}

func TestMismatchNamesItsCause(t *testing.T) {
	for want, change := range map[string]func(*hello){
		"Transport (GEX_TRANSPORT) is auto on rank 0, but tcp on rank 1; set it alike": func(h *hello) { h.settings.Transport = TCP },
		"Limits.Window is 1048576 on rank 0, but 5 on rank 1; set it alike":            func(h *hello) { h.settings.Window = 5 },
		"Limits.BufferSize is 1024 on rank 0, but 5 on rank 1; set it alike":           func(h *hello) { h.settings.BufferSize = 5 },
		"Limits.MaxPayload is 1073741824 on rank 0, but 5 on rank 1; set it alike":     func(h *hello) { h.settings.MaxPayload = 5 },
		"rank 1 requires the features 0x4, which it does not share with rank 0":        func(h *hello) { h.features = featureSet{4, 4} },
		"0 lanes":              func(h *hello) { h.settings.Lanes = 0 },
		"a ring of 5000 bytes": func(h *hello) { h.settings.RingSize = 5000 },
		`checksum "twice"`:     func(h *hello) { h.settings.Checksum = "twice" },
	} {
		a, b := twoHellos()
		change(&b)
		_, err := agree(a, b)
		assert.ErrorIs(t, err, errs.ErrMismatch)
		assert.ErrorContains(t, err, want)
		_, err = agree(b, a)
		assert.ErrorIs(t, err, errs.ErrMismatch, want)
	}
}

func TestRanksWithDifferentSettingsLink(t *testing.T) {
	for transport, wantStreams := range map[string]int{Shm: 0, TCP: 2} {
		for dialler := range 2 {
			t.Run(fmt.Sprint(transport, dialler), func(t *testing.T) {
				ranks := startAll(t, 2, func(c *Config) {
					s := &c.Settings
					s.Transport, s.Lanes, s.RingSize, s.Checksum = transport, 4-2*c.Rank, 16<<10<<c.Rank, []string{"off", "auto"}[c.Rank]
				})
				ranks[0].features.Offered, ranks[1].features.Offered = 0b011, 0b110
				ranks[dialler].Connect(1 - dialler)
				for _, r := range ranks {
					e := r.next(t)
					require.NoError(t, e.err)
					assert.Equal(t, transport, e.Transport)
					assert.Equal(t, wantStreams, e.Streams)
					assert.Equal(t, transport == TCP, e.Checksum)
				}
			})
		}
	}
}

func TestMismatchFailsBothRanks(t *testing.T) {
	ranks := startAll(t, 2, func(c *Config) { c.Settings.Window = 100 + c.Rank })
	ranks[0].Connect(1)
	for _, r := range ranks {
		err := r.next(t).err
		assert.ErrorIs(t, err, errs.ErrMismatch)
		assert.ErrorContains(t, err, "100 on rank 0")
		assert.ErrorContains(t, err, "101 on rank 1")
	}
}

func TestListenChecksItsConfig(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"needs a directory":    func(c *Config) { c.Directory = nil },
		"rank 2 in a job of 2": func(c *Config) { c.Rank = 2 },
		"65 lanes":             func(c *Config) { c.Settings.Lanes = MaxLanes + 1 },
		`transport "tls"`:      func(c *Config) { c.Settings.Transport = TLS },
	} {
		config := Config{Directory: directory.New(2), Settings: testSettings}
		change(&config)
		_, err := Listen(config)
		assert.ErrorIs(t, err, errs.ErrConfig)
		assert.ErrorContains(t, err, want)
	}
}
