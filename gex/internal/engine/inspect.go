package engine

// Started says whether Poller, Mesh and JobID are set for good. Unlike them, it
// may be read during Join.
func (e *Engine) Started() bool { return e.started.Load() }

// Callbacks returns how many callbacks have not ended, and how many there ever were.
func (e *Engine) Callbacks() (unfinished, ever uint64) { return e.completer.Load() }

// Parting returns whether Leave has begun, and its reason as sent to the peers.
func (e *Engine) Parting() (leaving bool, reason error) {
	bye := e.leaving.Load()
	if bye == nil || len(*bye) == 0 {
		return bye != nil, nil
	}
	return true, hearBye(*bye)
}
