package gate_test

import (
	"testing"
	"time"

	"launcherd/admission/internal/gate"
	"launcherd/internal/fleet"
	"launcherd/internal/sim"
)

// repeat sends a request again a second after each has ended. The engine makes
// that many sequences of it, and refuses it at once if that is none.
func (r *rig) repeat(request fleet.Request, sequences int) {
	c, left := &gate.Call{Request: request}, sequences
	end := func() {
		if left--; left <= 0 {
			r.gate.Release(r.now(), c, gate.Served)
			r.clock.After(time.Second, func() { r.repeat(request, sequences) })
		}
	}
	proceed := func() {
		if c.Refusal != nil || sequences == 0 {
			end()
			return
		}
		for range sequences {
			r.engines[c.Route.Attempt].Submit(&sim.Request{Prompt: 512, Output: 128, OnDone: end})
		}
	}
	if r.gate.Admit(r.now(), c); c.Waiting() {
		c.Wake = func() { r.clock.After(0, proceed) }
	} else {
		proceed()
	}
}

func TestSimulatedLargeRequestDelaysOthersOnlyByItsOwnWork(t *testing.T) {
	heavy(t)
	for _, c := range []struct {
		name                      string
		priority, cost, sequences int
		most                      float64
	}{
		{"another tenant's `n = 1000`, which the engine refuses", 0, 1000, 0, 0.2},
		{"a lower band's lists of 32 prompts", -1, 32, 32, 0.6},
		{"a lower band's lists of 64 prompts", -1, 64, 64, 1},
		{"a lower band's lists of 256 prompts", -1, 256, 256, 6},
	} {
		r := newRig(sim.H100(), roomy)
		r.start(1)
		chat := r.poisson(2, 2, fleet.Request{Tenant: "people"}, around(512, 512))
		r.clock.After(10*time.Second, func() { r.repeat(fleet.Request{Priority: c.priority, Cost: c.cost}, c.sequences) })
		r.clock.Run(3 * time.Minute)
		_, p99 := r.ttft(*chat, warmUp)
		t.Logf("[sharing] Case: Chat beside %s | Result: A p99 time to first token of %.2f s", c.name, p99)
		if p99 > c.most {
			t.Errorf("want %g s or less", c.most)
		}
	}
}

func TestSimulatedThirdBandLeavesTheSecondItsReserve(t *testing.T) {
	heavy(t)
	r := newRig(sim.H100(), queueOf(200))
	r.start(1)
	r.poisson(1, 8, fleet.Request{}, around(2000, 4000))
	chat := r.poisson(2, 1, urgent, around(512, 128))
	r.clock.Run(2 * time.Minute)
	r.offer(&job{Request: fleet.Request{Priority: 2}})
	r.clock.Run(6 * time.Minute)
	if _, p99 := r.ttft(*chat, 2*time.Minute); p99 > 0.6 {
		t.Errorf("p99 is %.2f s, want 0.6 s or less", p99)
	}
}

func TestSimulatedReserveHoldsInASmallCacheUnlessRepliesOutgrowIt(t *testing.T) {
	heavy(t)
	for _, c := range []struct {
		detector    fleet.Detector
		reply, most float64
	}{{fleet.Utilization, 200, 0.3}, {fleet.Utilization, 2000, 7}, {fleet.AIMD, 2000, 5}} {
		l := queueOf(200)
		l.Detector = c.detector
		r := newRig(smallCache(), l)
		r.start(1)
		r.poisson(1, 16_000/c.reply, fleet.Request{}, around(1200, c.reply))
		chat := r.poisson(2, 1, urgent, around(512, 128))
		r.clock.Run(10 * time.Minute)
		_, p99 := r.ttft(*chat, time.Minute)
		t.Logf("[sharing] Case: Urgent chat beside a KV-bound flood of %g-token replies, `%s` | Result: A p99 time to first token of %.2f s", c.reply, c.detector, p99)
		if p99 > c.most {
			t.Errorf("want %g s or less", c.most)
		}
	}
}
