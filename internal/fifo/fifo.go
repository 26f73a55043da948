// Package fifo is a queue that allocates only to grow.
package fifo

// Queue is a first-in, first-out queue. The zero value is empty. It has no lock.
type Queue[T any] struct {
	items      []T // a ring whose length is a power of two
	head, size int
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.size }

// At points to the i-th oldest item, until the queue next changes.
func (q *Queue[T]) At(i int) *T { return &q.items[(q.head+i)&(len(q.items)-1)] }

// Push adds v as the newest item.
func (q *Queue[T]) Push(v T) {
	if q.size == len(q.items) {
		grown := make([]T, max(4, 2*q.size))
		n := copy(grown, q.items[q.head:])
		copy(grown[n:], q.items[:q.head])
		q.items, q.head = grown, 0
	}
	*q.At(q.size) = v
	q.size++
}

// Pop removes and returns the oldest item. The queue must have one.
func (q *Queue[T]) Pop() T {
	var zero T
	v := *q.At(0)
	*q.At(0) = zero
	q.head = (q.head + 1) & (len(q.items) - 1)
	q.size--
	return v
}
