package dispatch

// Backlog returns the bytes of the messages in the inbox.
func (e *Endpoint) Backlog() (bytes int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := range e.inbox.Len() {
		bytes += len(e.inbox.At(i).records)
	}
	return bytes
}

// A Position is the same at two times only if the endpoint has begun no message
// and no Do in between.
type Position struct {
	flow  *Flow
	owed  int64
	turns uint
}

// Position reads the owner's words without synchronising, so that a message
// costs no atomic operation. Each read yields a value that was once written, and
// at worst a stale one delays the news of progress.
//
//go:norace
//go:noinline
func (e *Endpoint) Position() Position {
	p := Position{flow: e.delivery.flow, turns: e.turns}
	if p.flow != nil {
		p.owed = p.flow.owed
	}
	return p
}
