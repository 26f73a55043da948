//go:build !linux

package transport

import "time"

// kernel has no descriptors to watch: off Linux every link signals the set.
type kernel struct{ kicks chan struct{} }

func (k *kernel) open() error {
	k.kicks = make(chan struct{}, 1)
	return nil
}

func (k *kernel) poll(tokens []int32) []int32 { return tokens }

// Gate does nothing.
func (k *kernel) Gate(bool) {}

// Park sleeps until a link has an event or Kick is called.
func (k *kernel) Park() { <-k.kicks }

// Kick ends the current or next Park.
func (k *kernel) Kick() {
	select {
	case k.kicks <- struct{}{}:
	default:
	}
}

// KickAfter kicks at once, since Go's timers are too coarse.
func (k *kernel) KickAfter(time.Duration) { k.Kick() }

// Close ends a Park.
func (k *kernel) Close() { k.Kick() }
