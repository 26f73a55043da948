package probe

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
)

// ReportVariable is the environment variable in which gexrun -report tells the
// ranks where to hand in their last answers.
const ReportVariable = "GEX_LAUNCHER_REPORT"

// Collect has take called with each answer that this user hands in at addr.
func Collect(addr string, take func(*Answer)) (*Listener, error) {
	return listen(addr, os.Geteuid(), func(conn net.Conn) {
		if a, err := readAnswer(conn); err == nil {
			take(a)
		}
	})
}

// Submit returns once the collector at addr has taken a.
func Submit(ctx context.Context, addr string, a Answer) error {
	return talk(ctx, addr, os.Geteuid(), func(conn net.Conn) error {
		if err := json.NewEncoder(conn).Encode(a); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, conn)
		return err
	})
}
