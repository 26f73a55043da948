package gex_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
)

func TestNewWarnsOfMisspeltVariables(t *testing.T) {
	for name, meant := range map[string]string{
		"GEX_TRANSPRT": "GEX_TRANSPORT",
		"GEX_RANKS":    "GEX_RANK",
		"GEX_TSL":      "GEX_TLS",
		"GEX_SEKRET":   "GEX_SECRET",
		"GEX_LANES":    "",
		"GEX_MY_OWN":   "",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "1")
			var log strings.Builder
			rt, err := gex.New(gex.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
			require.NoError(t, err)
			defer rt.Abort(nil)
			if meant == "" {
				require.Empty(t, log.String())
			} else {
				require.Contains(t, log.String(), "ignoring "+name+": did you mean "+meant+"?")
			}
		})
	}
}

func TestAFieldOverridesItsVariable(t *testing.T) {
	for name, cfg := range map[string]gex.Config{
		"GEX_TRANSPORT": {Transport: "unix"},
		"GEX_CHECKSUM":  {Checksum: "on"},
		"GEX_LONG":      {Long: "put"},
		"GEX_LANES":     {Lanes: 2},
		"GEX_HEARTBEAT": {Heartbeat: time.Hour},
		"GEX_WATCHDOG":  {Watchdog: -1},
		"GEX_TLS":       {TLS: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "nonsense")
			_, err := gex.New(gex.Config{})
			require.ErrorIs(t, err, gex.ErrConfig)
			require.ErrorContains(t, err, name)

			rt, err := gex.New(cfg)
			require.NoError(t, err)
			rt.Abort(nil)
		})
	}
}
