package watchdog

import (
	"slices"
	"sync"
	"time"

	"github.com/activemsg/activemsg/internal/status"
)

// groupWaits lists the waits for a group of ranks that do not go through the poller,
// such as Shrink's, so that the rank's status can show them.
type groupWaits struct {
	mu   sync.Mutex
	open []*groupWait
}

type groupWait struct {
	what    string
	members []int
	since   time.Duration
}

// BeginGroupWait records that the caller waits for the living members to make the
// same call. The caller calls leave when the wait is over.
func (w *Watchdog) BeginGroupWait(what string, members []int) (leave func()) {
	all, mine := &w.groupWaits, &groupWait{what, members, w.engine.Clock.Now()}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.open = append(all.open, mine)
	return func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		all.open = slices.DeleteFunc(all.open, func(m *groupWait) bool { return m == mine })
	}
}

func (w *Watchdog) listGroupWaits() (waits []status.Wait) {
	w.groupWaits.mu.Lock()
	defer w.groupWaits.mu.Unlock()
	for _, m := range w.groupWaits.open {
		living := slices.DeleteFunc(slices.Clone(m.members), func(rank int) bool { return w.engine.Down(rank) != nil })
		waits = append(waits, status.Wait{What: m.what, Link: "for", On: living, Joint: true, Goroutines: 1, For: w.engine.Clock.Now() - m.since})
	}
	return waits
}
