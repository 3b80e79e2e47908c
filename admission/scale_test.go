package admission_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"

	"launcherd/admission"
	"launcherd/internal/fleet"
)

// Each waiter is a goroutine and a tenant of its own. In one step a request ends,
// the next in line is admitted, and another joins the queue.
func BenchmarkScaleWaiters(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			g := admission.New(fleet.Limits{MaxWaiting: 8, MaxConcurrency: 1, QueueRequests: 2 * n, QueueBytes: 1 << 30, QueueWait: time.Hour})
			defer g.Close()
			g.SetRoutes(routes(0))
			ticket, admitted, before := admit(b, g), make(chan *admission.Ticket, 1), liveBytes()
			wait := func(tenant int) {
				if t, err := g.Admit(context.Background(), fleet.Request{Tenant: strconv.Itoa(tenant % n)}); err == nil {
					admitted <- t
				}
			}
			for i := range n {
				go wait(i)
			}
			for g.Usage().Queued < n {
				runtime.Gosched()
			}
			held := liveBytes() - before
			for i := 0; b.Loop(); i++ {
				ticket.Release(admission.Served)
				go wait(i)
				ticket = <-admitted
			}
			b.ReportMetric(float64(held)/float64(n), "heap-B/waiter")
		})
	}
}

func liveBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
