package segment

import "go.uber.org/atomic"

// slots finds a segment by its Ref without a lock. Writers must hold the lock
// of the structure that contains it.
type slots struct {
	array atomic.Pointer[[]atomic.Pointer[Segment]]
}

func (t *slots) all() []atomic.Pointer[Segment] {
	if array := t.array.Load(); array != nil {
		return *array
	}
	return nil
}

// Find returns the segment of r's generation, or nil.
func (t *slots) Find(r Ref) *Segment {
	if all, slot := t.array.Load(), int(r.Tag%MaxSegments); all != nil && slot < len(*all) {
		if s := (*all)[slot].Load(); s != nil && s.whole.Key == r.Key {
			return s
		}
	}
	return nil
}

// replace puts s, which may be nil, in a slot and retires what was there.
func (t *slots) replace(slot int, s *Segment) {
	all := t.all()
	if slot >= len(all) {
		grown := make([]atomic.Pointer[Segment], 2*slot+8)
		for i := range all {
			grown[i].Store(all[i].Load())
		}
		t.array.Store(&grown)
		all = grown
	}
	old := all[slot].Swap(s)
	if old != nil {
		old.retire()
	}
}

// List returns the live segments.
func (t *slots) List() []*Segment {
	var live []*Segment
	all := t.all()
	for i := range all {
		if s := all[i].Load(); s != nil {
			live = append(live, s)
		}
	}
	return live
}

func (t *slots) clear() {
	for _, s := range t.List() {
		t.replace(s.whole.Slot(), nil)
	}
}
