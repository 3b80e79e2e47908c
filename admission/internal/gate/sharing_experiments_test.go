package gate_test

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/sim"
)

// heavy skips a long test under the race detector, which has nothing to find in one goroutine.
func heavy(t *testing.T) {
	t.Helper()
	if raced {
		t.Skip("single-threaded, and slow under the race detector")
	}
}

func queueOf(n int) fleet.Limits {
	l := roomy
	l.QueueRequests = n
	return l
}

// A siege is urgent chat beside a flood of about five times what one engine can serve.
type siege struct {
	name          string
	profile       sim.Profile
	hideSlots     bool
	flood, urgent float64 // arrivals per second
	lengths       func(*rand.Rand) (int, int)
	warm, until   time.Duration
}

var sieges = []siege{
	{"short replies", sim.H100(), false, 250, 5, around(512, 128), 20 * time.Second, 2 * time.Minute},
	{"short replies, slots unknown", sim.H100(), true, 250, 5, around(512, 128), 20 * time.Second, 2 * time.Minute},
	{"4,000-token replies", sim.H100(), false, 8, 1, around(2000, 4000), 3 * time.Minute, 15 * time.Minute},
	{"4,000-token replies, slots unknown", sim.H100(), true, 8, 1, around(2000, 4000), 3 * time.Minute, 15 * time.Minute},
	{"KV-bound", smallCache(), false, 75, 1, around(1200, 200), 30 * time.Second, 5 * time.Minute},
	{"very short requests", sim.H100(), false, 4000, 5, around(64, 1), 10 * time.Second, 25 * time.Second},
}

// run returns the tokens generated each second and the p99 time to first token of the urgent stream, which has the given priority.
func (s siege) run(priority int) (rate, p99 float64) {
	r := newRig(s.profile, queueOf(200))
	r.hideSlots = s.hideSlots
	r.start(1)
	r.poisson(1, s.flood, fleet.Request{Tenant: "batch"}, s.lengths)
	urgent := r.poisson(2, s.urgent, fleet.Request{Tenant: "people", Priority: priority}, around(512, 128))
	r.clock.Run(s.warm)
	rate = r.tokenRate(s.until)
	_, p99 = r.ttft(*urgent, s.warm)
	return rate, p99
}

func TestSimulatedUrgentTrafficDoesNotNoticeAFlood(t *testing.T) {
	heavy(t)
	for _, s := range sieges {
		t.Run(s.name, func(t *testing.T) {
			// In one band the same requests run with no reserve, and fairness puts the chat first at the gate.
			peak, without := s.run(0)
			rate, p99 := s.run(1)
			t.Logf("[urgent] The flood: %s | Urgent requests/s: %g | p99 time to first token: %.2f s | In one band: %.2f s | Throughput lost: %.1f%%",
				s.name, s.urgent, p99, without, 100*(1-rate/peak))
			if p99 > 0.6 || rate < 0.92*peak {
				t.Error("want 0.6 s or less, for at most 8%")
			}
		})
	}
}

func TestSimulatedReserveCostsNothingWhileOneBandIsAlone(t *testing.T) {
	heavy(t)
	run := func(r *rig, visit bool) (during, after float64) {
		r.start(1)
		if visit {
			r.offer(&job{Request: fleet.Request{Priority: 1}})
		}
		r.flood(60)
		r.clock.Run(warmUp)
		during = r.tokenRate(10 * time.Minute)
		r.clock.Run(10*time.Minute + warmUp)
		return during, r.tokenRate(13 * time.Minute)
	}
	peak, latePeak := run(newBareRig(sim.H100()), false)
	alone, _ := run(newRig(sim.H100(), queueOf(200)), false)
	held, lapsed := run(newRig(sim.H100(), queueOf(200)), true)
	t.Logf("[sharing] Case: One band alone | Result: %.1f%% of peak", 100*alone/peak)
	t.Logf("[sharing] Case: The same, after a single urgent request | Result: %.1f%% of peak for ten minutes, then %.1f%%", 100*held/peak, 100*lapsed/latePeak)
	if alone < 0.995*peak || held < 0.92*peak || held > 0.98*peak || lapsed < 0.99*latePeak {
		t.Error("want no cost alone, 2 to 8% with a reserve, and none once it has lapsed")
	}
}

func TestSimulatedReserveFollowsTheWorkloadDownAndUpAgain(t *testing.T) {
	for _, hideSlots := range []bool{false, true} {
		r := newRig(smallCache(), queueOf(200))
		r.hideSlots = hideSlots
		r.start(1)
		r.offer(&job{Request: fleet.Request{Priority: 1}})
		r.flood(120)
		var reserves []int
		for _, prompt := range []float64{100, 4000, 100} {
			r.lengths = around(prompt, 128)
			r.clock.Run(r.clock.Now() + 30*time.Second)
			reserves = append(reserves, r.gate.Usage(r.now()).Reserve)
		}
		if reserves[0] < 108 || reserves[1] > 16 || reserves[2] < 108 || reserves[2] >= 128 {
			t.Errorf("slots unknown %v: got %v, want about 85%% of 128, of the 12 that fit the cache, and of 128", hideSlots, reserves)
		}
	}
}

func TestSimulatedTenantsGetEqualTokensWhateverTheirRequestsSize(t *testing.T) {
	heavy(t)
	jain := func(named bool) float64 {
		r := newRig(sim.H100(), queueOf(300))
		r.start(1)
		var streams []*stream
		for i, s := range []struct{ rate, in, out float64 }{{200, 128, 32}, {60, 512, 128}, {30, 2048, 512}} {
			var like fleet.Request
			if named {
				like.Tenant = strconv.Itoa(i)
			}
			streams = append(streams, r.poisson(uint64(i), s.rate, like, around(s.in, s.out)))
		}
		r.clock.Run(2 * time.Minute)
		var sum, squares float64
		for _, s := range streams {
			var tokens float64
			for _, j := range *s {
				if j.done > warmUp {
					tokens += float64(j.Tokens + 2*j.output)
				}
			}
			sum, squares = sum+tokens, squares+tokens*tokens
		}
		return sum * sum / 3 / squares
	}
	fair, fifo := jain(true), jain(false)
	t.Logf("[sharing] Case: Three backlogged tenants whose requests differ 16-fold in size | Result: A Jain index of %.3f on weighted tokens; %.3f in order of arrival", fair, fifo)
	if fair < 0.98 || fifo > 0.9 {
		t.Error("want 0.98 or more, where the order of arrival is unfair")
	}
}

func TestSimulatedWaitBudgetKeepsLatencyLowAtPeakThroughput(t *testing.T) {
	heavy(t)
	run := func(r *rig, perSecond float64) (rate, p99 float64) {
		r.start(1)
		s := r.poisson(1, perSecond, fleet.Request{}, around(512, 128))
		r.clock.Run(warmUp)
		rate = r.tokenRate(2 * time.Minute)
		_, p99 = r.ttft(s.admitted(), warmUp)
		return rate, p99
	}
	l := roomy
	l.WaitBudget = 500 * time.Millisecond
	peak, _ := run(newBareRig(sim.H100()), 100)
	rate, p99 := run(newRig(sim.H100(), l), 500)
	light := newRig(sim.H100(), l)
	run(light, 0.8*49)
	t.Logf("[sharing] Case: 10x load, a `wait_budget` of %v | Result: A p99 time to first token of %.2f s, at %.1f%% of peak", l.WaitBudget, p99, 100*rate/peak)
	t.Logf("[sharing] Case: 0.8x load, the same budget | Result: %d of %d refused", light.refused, light.refused+light.done)
	if p99 > 1.5 || rate < 0.97*peak || light.refused*200 > light.done {
		t.Error("want 1.5 s or less at 97% of peak, and under 0.5% refused below capacity")
	}
}

func TestSimulatedTunedDetectorsKeepPeakThroughput(t *testing.T) {
	heavy(t)
	concurrency, utilization := queueOf(200), queueOf(200)
	concurrency.Detector, concurrency.Concurrency = fleet.Concurrency, 136
	utilization.Detector = fleet.Utilization
	for _, c := range []struct {
		limits fleet.Limits
		flood  flood
		share  float64
	}{
		{concurrency, flood{"2x load", 100, 1, sim.H100(), 60, asIs, nil}, 0.97},
		{concurrency, flood{"four workers", 400, 4, sim.H100(), 20, asIs, nil}, 0.97},
		{utilization, flood{"2x load", 100, 1, sim.H100(), 60, asIs, nil}, 0.97},
		{utilization, flood{"slots unknown", 100, 1, sim.H100(), 60, slotsUnknown.setUp, nil}, 0.97},
		{utilization, flood{"four workers", 400, 4, sim.H100(), 20, asIs, nil}, 0.97},
		{utilization, flood{"no metrics for 30 s", 100, 1, sim.H100(), 60, outage.setUp, nil}, 0.97},
		{utilization, flood{"KV-bound", 40, 1, smallCache(), 100, lengths(around(1200, 200)), nil}, 0.8}, // a fifth of the cache stays free
	} {
		peak, _ := c.flood.run(newBareRig(c.flood.profile))
		rate, tr := c.flood.run(newRig(c.flood.profile, c.limits))
		t.Logf("[detectors] Detector: `%s` | Case: %s | Share of peak: %.1f%% | Engine queue: %.1f", c.limits.Detector, c.flood.name, 100*rate/peak, tr.engineQueue())
		if rate < c.share*peak || tr.engineQueue() > 16 {
			t.Errorf("want %.0f%% of peak and an engine queue within 16", 100*c.share)
		}
	}
}
