package pace

// Watch paces one goroutine that watches a mailbox before it becomes the reader.
type Watch struct{ watches, failures int }

// Next returns how often to look at the mailbox, or else how often to yield and
// look; and whether the reader's housekeeping comes first.
func (w *Watch) Next(cfg Config) (looks, yields int, housekeeping bool) {
	w.watches++
	housekeeping = w.watches >= watchHousekeeping || cfg.Crowded && w.watches >= crowdedWatchHousekeeping
	if housekeeping {
		w.watches = 0
	}
	switch {
	case cfg.Limit == 0:
		return 1, 0, housekeeping
	case cfg.Crowded:
		return 0, max(fewestYields, watchYields>>w.failures), housekeeping
	}
	return watchLooks, 0, housekeeping
}

// Ended takes the outcome of a watch.
func (w *Watch) Ended(came bool) {
	if came {
		w.failures = 0
	} else {
		w.failures++
	}
}
