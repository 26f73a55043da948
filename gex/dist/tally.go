package dist

import (
	"bytes"
	"hash/maphash"
	"iter"
	"slices"
)

type keyCount struct {
	key   []byte
	count int64
}

// A tally is a hash table of counts. Unlike a map of strings, it allocates
// nothing for a new key and holds no pointers for the collector to follow.
type tally struct {
	seed    maphash.Seed
	slots   []slot // at most half full; the length is a power of two
	entries []entry
	text    []byte // the keys, end to end
}

type slot struct {
	hash  uint32
	entry uint32 // its index plus 1, or 0 in an empty slot
}

type entry struct {
	start, end int
	count      int64
}

func newTally() *tally { return &tally{seed: maphash.MakeSeed(), slots: make([]slot, 16)} }

func (t *tally) add(key []byte, count int64) {
	hash, mask := uint32(maphash.Bytes(t.seed, key)), uint32(len(t.slots)-1)
	i := hash & mask
	for ; t.slots[i].entry != 0; i = (i + 1) & mask {
		if s := t.slots[i]; s.hash == hash {
			if e := &t.entries[s.entry-1]; bytes.Equal(t.text[e.start:e.end], key) {
				e.count += count
				return
			}
		}
	}
	t.entries = append(roomFor(t.entries, 1), entry{len(t.text), len(t.text) + len(key), count})
	t.text = append(roomFor(t.text, len(key)), key...)
	t.slots[i] = slot{hash, uint32(len(t.entries))}
	if 2*len(t.entries) > len(t.slots) {
		t.grow()
	}
}

// roomFor doubles a full slice, where append would add a quarter and copy more often.
func roomFor[T any](s []T, n int) []T {
	if len(s)+n > cap(s) {
		return slices.Grow(s, max(n, len(s)))
	}
	return s
}

func (t *tally) grow() {
	old := t.slots
	t.slots = make([]slot, 2*len(old))
	mask := uint32(len(t.slots) - 1)
	for _, s := range old {
		if s.entry != 0 {
			i := s.hash & mask
			for t.slots[i].entry != 0 {
				i = (i + 1) & mask
			}
			t.slots[i] = s
		}
	}
}

func (t *tally) reset() {
	clear(t.slots)
	t.entries, t.text = t.entries[:0], t.text[:0]
}

func (t *tally) all() iter.Seq[keyCount] {
	return func(yield func(keyCount) bool) {
		for _, e := range t.entries {
			if !yield(keyCount{t.text[e.start:e.end], e.count}) {
				return
			}
		}
	}
}
