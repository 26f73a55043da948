// Package fault lets this module's tests make a rank's links misbehave. The
// hooks ride on the context given to Join, so they need no public setting.
package fault

import "context"

// Hooks are called from any goroutine. Each may be nil.
type Hooks struct {
	// Write says how many of n bytes a write may offer its link; 0 is a refusal.
	Write func(n int) int
	// Read says how many of n bytes, at least one, a read may ask for.
	Read func(n int) int
	// Tamper may alter the bytes that were just read from a rank.
	Tamper func(from int, b []byte)
	// Step may fail a step in sharing memory, by its name.
	Step func(step string) error
}

type key struct{}

// With returns a context that carries h.
func With(ctx context.Context, h Hooks) context.Context { return context.WithValue(ctx, key{}, h) }

// From returns the hooks that ctx carries, if any.
func From(ctx context.Context) Hooks {
	h, _ := ctx.Value(key{}).(Hooks)
	return h
}
