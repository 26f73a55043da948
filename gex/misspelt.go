package gex

import (
	"log/slog"
	"os"
	"strings"

	"github.com/activemsg/activemsg/gex/internal/spelling"
)

// warnOfMisspeltVariables logs each variable that is nearly one of gex's. It is
// no error, since the name may be the program's own. Values are never logged.
func warnOfMisspeltVariables(log *slog.Logger) {
	known := []string{
		"GEX_ADDR", "GEX_CHECKSUM", "GEX_HEARTBEAT", "GEX_INTERFACE", "GEX_LANES", "GEX_LONG", "GEX_RANK",
		"GEX_SECRET", "GEX_SECRET_FILE", "GEX_SIZE", "GEX_TLS", "GEX_TRANSPORT", "GEX_WATCHDOG",
	}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(name, "GEX_") {
			continue
		}
		if meant, ok := spelling.Correct(name, known); ok {
			log.Warn("gex: ignoring " + name + ": did you mean " + meant + "?")
		}
	}
}
