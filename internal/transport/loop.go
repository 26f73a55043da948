package transport

// NewLoop returns a rank's link to itself: one ring of size bytes, a power of
// two, in the process's own memory.
func NewLoop(size int) *Ring {
	memory := make([]byte, controlSize+size)
	return newRing(memory, memory, &loopBell{}, func() {})
}

type loopBell struct {
	set   *Waitset
	token int32
}

func (b *loopBell) attach(set *Waitset, token int32) error {
	b.set, b.token = set, token
	return nil
}

func (b *loopBell) ring()          { b.set.signal(b.token) }
func (b *loopBell) silence() error { return nil }
func (b *loopBell) CloseRead()     {}
func (b *loopBell) CloseWrite()    {}
