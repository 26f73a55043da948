package dist

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"unsafe"

	"github.com/activemsg/activemsg/gex"
)

// Top is a collective that does Sync, and returns the n keys with the highest counts, or
// all if there are fewer. Equal counts are in the order of their keys. As in gex.Gather, only
// the root, a rank in the team, gets the result.
func (c *Counter[K]) Top(ctx context.Context, n, root int) (top []Count[K], err error) {
	err = c.use("Top", func() error {
		var mine []byte
		failed := cmp.Or(c.sync(ctx), c.exclusively(ctx, func() {
			for _, e := range mostFrequent(c.owned.all(), max(n, 0)) {
				mine = appendCount(roomFor(mine, len(e.key)+2*binary.MaxVarintLen64), e)
			}
		}))
		parts, err := gex.GatherVarying(ctx, c.team, mine, root)
		if n < 0 {
			err = fmt.Errorf("%w: it was asked for %d keys", gex.ErrInvalid, n)
		}
		if err == nil && failed == nil {
			top = c.merge(parts, n)
		}
		return cmp.Or(failed, err)
	})
	return top, err
}

// merge returns the first n counts of the members' ordered lists, whose memory it keeps.
func (c *Counter[K]) merge(parts [][]byte, n int) (top []Count[K]) {
	lists := make([][]keyCount, len(parts))
	for i, part := range parts {
		for len(part) > 0 {
			var e keyCount
			e, part = cutCount(part)
			lists[i] = append(roomFor(lists[i], 1), e)
		}
	}
	all := merge(lists)
	for _, e := range all[:min(n, len(all))] {
		top = append(roomFor(top, 1), Count[K]{N: e.count})
		if key := &top[len(top)-1].Key; c.keys.text {
			*(*string)(unsafe.Pointer(key)) = unsafe.String(unsafe.SliceData(e.key), len(e.key))
		} else {
			*key = c.keys.decode(e.key)
		}
	}
	return top
}

func byFrequency(a, b keyCount) int {
	if a.count != b.count {
		return cmp.Compare(b.count, a.count)
	}
	return bytes.Compare(a.key, b.key)
}

// mostFrequent returns the first n of all, in order, without sorting the rest.
func mostFrequent(all iter.Seq[keyCount], n int) (best []keyCount) {
	var cutoff *keyCount // the first that is out of the running
	for e := range all {
		if cutoff != nil && byFrequency(e, *cutoff) > 0 {
			continue
		}
		best = append(roomFor(best, 1), e)
		if len(best)/2 > n {
			slices.SortFunc(best, byFrequency)
			best, cutoff = best[:n], new(best[n])
		}
	}
	slices.SortFunc(best, byFrequency)
	return best[:min(n, len(best))]
}

// merge joins ordered lists.
func merge(lists [][]keyCount) []keyCount {
	if len(lists) == 0 {
		return nil
	}
	if len(lists) == 1 {
		return lists[0]
	}
	a, b := merge(lists[:len(lists)/2]), merge(lists[len(lists)/2:])
	merged := make([]keyCount, 0, len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		if byFrequency(b[0], a[0]) < 0 {
			a, b = b, a
		}
		merged, a = append(merged, a[0]), a[1:]
	}
	return append(append(merged, a...), b...)
}
