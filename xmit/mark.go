package xmit

// A Mark is the end of each of an outbox's queues at one moment. It puts nothing
// in them, so callers that give up on a stalled peer leave nothing to pile up.
type Mark struct {
	outbox *Outbox
	ends   map[*Pair]uint64
}

// Mark returns the present ends of the queues.
func (o *Outbox) Mark() Mark {
	o.mu.Lock()
	defer o.mu.Unlock()
	m := Mark{o, map[*Pair]uint64{}}
	mark := func(q *Pair) {
		q.closeRun()
		m.ends[q] = q.popped + uint64(q.queue.Len())
	}
	mark(&o.control)
	for _, q := range o.pairs {
		mark(q)
	}
	return m
}

// Passed says whether all before the mark is with the link, or never will be.
// The outbox wakes Pushed when that may have changed.
func (m Mark) Passed() bool {
	o := m.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	midFrame := len(o.writers) > 0 && (o.writing == o.writers[0] || o.writers[0].unfinished())
	for q, end := range m.ends {
		gone := q.popped
		if midFrame && q.frames == o.frames {
			gone = q.written
		}
		if gone < end {
			return o.err != nil
		}
	}
	return true
}
