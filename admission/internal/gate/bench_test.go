package gate_test

import (
	"strconv"
	"testing"

	"launcherd/admission/internal/gate"
)

// The cost should not depend on how many wait.
func BenchmarkCancelAWaiterAndQueueAnother(b *testing.B) {
	for _, waiters := range []int{100, 100_000} {
		b.Run(strconv.Itoa(waiters), func(b *testing.B) {
			l := roomy
			l.QueueRequests = waiters
			d := drive(l, 1, 0)
			calls := d.admitMany(1 + waiters)[1:]
			for i := 0; b.Loop(); i = (i + 7919) % waiters {
				d.Release(d.now, calls[i], gate.Abandoned)
				calls[i] = d.admit()
			}
		})
	}
}
