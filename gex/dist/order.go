package dist

import (
	"math"
	"math/bits"
	"reflect"
	"slices"
	"unsafe"
)

// A worklist's item often starts with an index into the program's arrays, such as a vertex.
// A round in the order of those indices reads the arrays from front to back, which nearly
// halves the time of a search in a large graph.

const (
	minSorted     = 1024 // items in a round: fewer do not repay the tables of counts
	maxSortedSize = 32   // bytes in an item: larger ones cost too much to move
	digitBits     = 11   // so that a table of counts fits in the first cache
)

// sorterFor returns what orders a round of T. It does nothing if T starts with no index.
func sorterFor[T any]() func(items []T) {
	first := reflect.TypeFor[T]()
	small := first.Size() <= maxSortedSize
	for first.Kind() == reflect.Struct && first.NumField() > 0 {
		first = first.Field(0).Type
	}
	if small {
		switch first.Kind() {
		case reflect.Int32:
			return new(sorter[T, int32]).sort
		case reflect.Uint32:
			return new(sorter[T, uint32]).sort
		case reflect.Int, reflect.Int64, reflect.Uint, reflect.Uint64:
			return new(sorter[T, int64]).sort
		}
	}
	return func([]T) {}
}

// A sorter orders items of type T that start with an index of type I.
type sorter[T any, I int32 | uint32 | int64] struct{ scratch []T }

func (*sorter[T, I]) index(item *T) int64 { return int64(*(*I)(unsafe.Pointer(item))) }

// sort is a stable radix sort on the two highest digits in which the indices differ. The lower
// bits would gain nothing, since such neighbours share their pages. Numbers that lie more than
// 2^32 apart are taken for hashes, and left as they are.
func (s *sorter[T, I]) sort(items []T) {
	if len(items) < minSorted {
		return
	}
	least, most := int64(math.MaxInt64), int64(math.MinInt64)
	for i := range items {
		least, most = min(least, s.index(&items[i])), max(most, s.index(&items[i]))
	}
	width := bits.Len64(uint64(most - least))
	if width == 0 || width > 32 {
		return
	}
	s.scratch = slices.Grow(s.scratch[:0], len(items))[:len(items)]
	low := uint(max(width-2*digitBits, 0))
	s.distribute(s.scratch, items, least, low)
	s.distribute(items, s.scratch, least, low+digitBits)
}

// distribute copies items in the order of one digit of their indices, counted from least.
func (s *sorter[T, I]) distribute(to, from []T, least int64, shift uint) {
	const digits = 1 << digitBits
	var starts [digits]int
	for i := range from {
		starts[uint64(s.index(&from[i])-least)>>shift%digits]++
	}
	sum := 0
	for digit, count := range &starts {
		starts[digit], sum = sum, sum+count
	}
	for i := range from {
		start := &starts[uint64(s.index(&from[i])-least)>>shift%digits]
		to[*start] = from[i]
		*start++
	}
}
