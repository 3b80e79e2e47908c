package gate_test

import (
	"strconv"
	"testing"

	"launcherd/admission/internal/gate"
	"launcherd/internal/fleet"
)

// Each waiter is a tenant of its own. The cost should grow only with the logarithm of their number.
func BenchmarkCancelAWaiterAndQueueAnother(b *testing.B) {
	for _, waiters := range []int{100, 100_000} {
		b.Run(strconv.Itoa(waiters), func(b *testing.B) {
			l := roomy
			l.QueueRequests = waiters
			d := drive(l, 1, 0)
			d.admit()
			var calls []*gate.Call
			for i := range waiters {
				calls = append(calls, d.ask(fleet.Request{Tenant: strconv.Itoa(i)}))
			}
			for i := 0; b.Loop(); i = (i + 7919) % waiters {
				d.Release(d.now, calls[i], gate.Abandoned)
				calls[i] = d.ask(fleet.Request{Tenant: calls[i].Request.Tenant})
			}
		})
	}
}

// Prompts are 128 kB, a quarter of it a shared system prompt, and every index is
// full. New ones each evict as much as they add; returning ones are found.
func BenchmarkRouteALongPrompt(b *testing.B) {
	for _, workers := range []int{1, 8, 64} {
		for _, kind := range []struct {
			name   string
			topics uint64
		}{{"new", 1 << 60}, {"returning", 256}} {
			b.Run(strconv.Itoa(workers)+" workers, "+kind.name, func(b *testing.B) {
				route := longPrompts(workers, kind.topics)
				b.ReportAllocs()
				for b.Loop() {
					route()
				}
			})
		}
	}
}

// longPrompts returns a function that routes one, to workers with an H100's cache that have had many.
func longPrompts(workers int, topics uint64) (route func()) {
	replicas := make([]int, workers)
	for i := range replicas {
		replicas[i] = i
	}
	d := drive(routing(fleet.CacheAware), 0, replicas...)
	d.scrape(0, fleet.Sample{KVTokens: 2_456_320}, replicas...)
	c, hashes, n := new(gate.Call), prompt(nil, 0, 512), uint64(0)
	route = func() {
		n++
		*c = gate.Call{Request: fleet.Request{Prefix: extend(hashes[:128], 1+n%topics, 384), Streams: true}}
		d.Admit(d.now, c)
		d.release(c)
	}
	for range 150 * workers {
		route()
	}
	return route
}
