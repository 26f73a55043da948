package status

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/activemsg/activemsg/internal/errs"
)

// Table returns a line for each rank. Rates are since the earlier view, which
// may be nil, or else since the rank began.
func (v *View) Table(earlier *View) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "RANK\tPID\tSENT/s\tBYTES/s\tRECEIVED/s\tPENDING\tINBOX\tOVERFLOW\tSTATE")
	var unseen []int
	for rank := range v.Size {
		r := v.Ranks[rank]
		if a, absent := v.Absent[rank]; absent && a.Kind != NotFound {
			fmt.Fprintf(w, "%d\t-\t-\t-\t-\t-\t-\t-\t%s\n", rank, v.Doing(rank))
			continue
		}
		if r == nil {
			unseen = append(unseen, rank)
			continue
		}
		before := new(Rank)
		if earlier != nil && earlier.Ranks[rank] != nil && earlier.Ranks[rank].Uptime < r.Uptime {
			before = earlier.Ranks[rank]
		}
		rate := func(now, then uint64) float64 {
			return float64(now-min(now, then)) / max(r.Uptime-before.Uptime, 1).Seconds()
		}
		fmt.Fprintf(w, "%d\t%d\t%s\t%s\t%s\t%d\t%s\t%s\t%s\n", rank, r.PID,
			Count(rate(r.Sent.Messages, before.Sent.Messages)), Bytes(rate(r.Sent.Bytes, before.Sent.Bytes)),
			Count(rate(r.Received.Messages, before.Received.Messages)),
			r.Pending, Bytes(float64(r.Inbox)), Bytes(float64(r.Overflow)), v.Doing(rank))
	}
	_ = w.Flush() // a Builder takes all
	if len(unseen) > 0 {
		fmt.Fprintf(&b, "Not found on this host: %s.\n", errs.Ranks(unseen))
	}
	return b.String()
}
