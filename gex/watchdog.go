package gex

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/activemsg/activemsg/gex/internal/watchdog"
)

const (
	defaultWatchdog = 10 * time.Second
	minWatchdog     = 10 * time.Millisecond
)

func (rt *Runtime) attachWatchdog(patience time.Duration) error {
	preset, err := variable("GEX_WATCHDOG", `a duration, such as 1m, or "off"`, func(text string) (time.Duration, error) {
		if text == "off" || text == "0" {
			return -1, nil
		}
		return time.ParseDuration(text)
	})
	if err != nil {
		return err
	}
	if patience = cmp.Or(patience, preset, defaultWatchdog); 0 < patience && patience < minWatchdog {
		return fmt.Errorf("%w: Watchdog (GEX_WATCHDOG) is %v: use at least %v", ErrConfig, patience, minWatchdog)
	}
	rt.watchdog = watchdog.Attach(rt.engine, rt.teams, patience, func() ([]byte, error) { return json.Marshal(rt.Stats()) })
	return nil
}
