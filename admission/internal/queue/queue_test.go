package queue_test

import (
	"slices"
	"testing"
	"time"

	"launcherd/admission/internal/queue"
)

func TestWaitersLineUpByDeadlineThenByArrival(t *testing.T) {
	var q queue.Queue[int]
	var entries []*queue.Entry[int]
	for i, second := range []int64{5, 5, 3, 9, 5} {
		entries = append(entries, q.Push(i, 10, time.Unix(second, 0)))
	}
	entries[1].Remove()
	if got := slices.Collect(q.All()); !slices.Equal(got, []int{2, 0, 4, 3}) || q.Bytes() != 40 {
		t.Errorf("got %v with %d bytes", got, q.Bytes())
	}
	if _, ok := q.Expired(time.Unix(2, 0)); ok {
		t.Error("expired early")
	}
	if i, ok := q.Expired(time.Unix(3, 0)); !ok || i != 2 {
		t.Errorf("expired: %d, %v", i, ok)
	}

	for i := range q.All() {
		entries[i].Remove()
	}
	if q.Len() != 0 || q.Bytes() != 0 || !q.Deadline().IsZero() {
		t.Errorf("left %d with %d bytes", q.Len(), q.Bytes())
	}
}
