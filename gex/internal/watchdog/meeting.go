package watchdog

import (
	"slices"
	"sync"
	"time"

	"github.com/activemsg/activemsg/internal/status"
)

// meetings are the waits that the poller does not know of.
type meetings struct {
	mu   sync.Mutex
	open []*meeting
}

type meeting struct {
	what    string
	members []int
	since   time.Duration
}

// Meet notes, until leave, that the caller waits for the living members to make
// the same call.
func (w *Watchdog) Meet(what string, members []int) (leave func()) {
	all, mine := &w.meetings, &meeting{what, members, w.engine.Clock.Now()}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.open = append(all.open, mine)
	return func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		all.open = slices.DeleteFunc(all.open, func(m *meeting) bool { return m == mine })
	}
}

func (w *Watchdog) meetingWaits() (waits []status.Wait) {
	w.meetings.mu.Lock()
	defer w.meetings.mu.Unlock()
	for _, m := range w.meetings.open {
		living := slices.DeleteFunc(slices.Clone(m.members), func(rank int) bool { return w.engine.Down(rank) != nil })
		waits = append(waits, status.Wait{What: m.what, Link: "for", On: living, Joint: true, Goroutines: 1, For: w.engine.Clock.Now() - m.since})
	}
	return waits
}
