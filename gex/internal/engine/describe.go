package engine

import (
	"fmt"
	"slices"
	"strings"

	"github.com/activemsg/activemsg/internal/errs"
)

// Held describes what the program holds, and quiescence waits for, with no goroutine to
// show for it. Each text completes "the rank has".
func (e *Engine) Held() (parts []string) {
	for h, n := range e.Dispatcher.Kept() {
		parts = append(parts, fmt.Sprintf("%s of handler %q unanswered", errs.Count(n, "kept call"), h.Name))
	}
	for _, describe := range e.describers {
		parts = append(parts, describe()...)
	}
	slices.Sort(parts)
	return parts
}

// FallingIdle is what a wait is for whose detail is LocalWork.
const FallingIdle = "this rank to fall idle"

// LocalWork describes what keeps a rank from being idle.
type LocalWork struct{ e *Engine }

func (w LocalWork) String() string { return w.describe(w.e.Held()) }

// BesidesHeld is String without what Engine.Held tells.
func (w LocalWork) BesidesHeld() string { return w.describe(nil) }

func (w LocalWork) describe(held []string) string {
	var parts []string
	for _, endpoint := range w.e.Dispatcher.Endpoints() {
		if h, running := endpoint.Running(); running && h != nil {
			parts = append(parts, fmt.Sprintf("handler %q is running", h.Name))
		} else if running {
			parts = append(parts, "Do is running")
		}
	}
	for h, n := range w.e.Dispatcher.Tasks() {
		if h == nil {
			parts = append(parts, fmt.Sprintf("%d of Runtime.Go's goroutines %s", n, notReturned(n)))
		} else {
			parts = append(parts, fmt.Sprintf("handler %q is running on %s", h.Name, errs.Count(n, "goroutine")))
		}
	}
	if n := w.e.Dispatcher.Writers(); n > 0 {
		parts = append(parts, fmt.Sprintf("%s %s from Write or Ask", errs.Count(n, "goroutine"), notReturned(n)))
	}
	if n, _ := w.e.Completer.Load(); n > 0 {
		parts = append(parts, errs.Count(int(n), "callback")+" "+notReturned(int(n)))
	}
	for _, thing := range held {
		parts = append(parts, "it has "+thing)
	}
	var ranks []int
	for rank := range w.e.Size() {
		if w.e.Completions.Pending(rank) > 0 {
			ranks = append(ranks, rank)
		}
	}
	if len(ranks) > 0 {
		parts = append(parts, "answers or prepared messages are pending with "+errs.Ranks(ranks))
	}
	slices.Sort(parts)
	return strings.Join(parts, "; ")
}

func notReturned(n int) string {
	if n == 1 {
		return "has not returned"
	}
	return "have not returned"
}
