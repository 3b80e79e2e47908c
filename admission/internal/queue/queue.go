// Package queue holds waiters in the order of their deadlines, and counts their
// bytes. Where all wait equally long, that is the order of arrival, and every
// operation takes constant time.
package queue

import (
	"container/list"
	"iter"
	"time"
)

// A Queue is a line of waiters. The zero Queue is empty, and must not be copied once used.
type Queue[T any] struct {
	entries list.List // of *Entry[T]
	bytes   int64
}

// An Entry is one waiter's place.
type Entry[T any] struct {
	value    T
	bytes    int64
	deadline time.Time
	queue    *Queue[T]
	element  *list.Element
}

// Len returns the number of waiters.
func (q *Queue[T]) Len() int { return q.entries.Len() }

// Bytes returns the waiters' total size.
func (q *Queue[T]) Bytes() int64 { return q.bytes }

// Push puts v behind every waiter whose deadline is no later than its own.
func (q *Queue[T]) Push(v T, bytes int64, deadline time.Time) *Entry[T] {
	e := &Entry[T]{value: v, bytes: bytes, deadline: deadline, queue: q}
	q.bytes += bytes
	for ahead := q.entries.Back(); ahead != nil; ahead = ahead.Prev() {
		if !ahead.Value.(*Entry[T]).deadline.After(deadline) {
			e.element = q.entries.InsertAfter(e, ahead)
			return e
		}
	}
	e.element = q.entries.PushFront(e)
	return e
}

// Remove takes the waiter out of its queue. It must be called at most once.
func (e *Entry[T]) Remove() {
	e.queue.entries.Remove(e.element)
	e.queue.bytes -= e.bytes
}

// Deadline returns the earliest deadline, or the zero time if nobody waits.
func (q *Queue[T]) Deadline() time.Time {
	if front := q.entries.Front(); front != nil {
		return front.Value.(*Entry[T]).deadline
	}
	return time.Time{}
}

// All yields the waiters from the front. The one in hand may be removed.
func (q *Queue[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for element := q.entries.Front(); element != nil; {
			v := element.Value.(*Entry[T]).value
			element = element.Next()
			if !yield(v) {
				return
			}
		}
	}
}

// Expired returns the first waiter if its deadline has come.
func (q *Queue[T]) Expired(now time.Time) (v T, ok bool) {
	if q.Len() == 0 || now.Before(q.Deadline()) {
		return v, false
	}
	return q.entries.Front().Value.(*Entry[T]).value, true
}
