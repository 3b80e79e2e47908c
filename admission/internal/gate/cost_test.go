package gate_test

import (
	"slices"
	"testing"

	"launcherd/admission/internal/gate"
	"launcherd/internal/fleet"
)

var huge = fleet.Request{Cost: 1000}

// fixed returns each kind of limit that holds a worker to 136 sequences.
func fixed() map[string]fleet.Limits {
	concurrency, ceiling := roomy, roomy
	concurrency.Detector, concurrency.Concurrency = fleet.Concurrency, 136
	ceiling.MaxConcurrency = 136
	return map[string]fleet.Limits{"window": roomy, "concurrency": concurrency, "max_concurrency": ceiling}
}

func TestCostCountsAgainstWindowAndLoad(t *testing.T) {
	d := drive(roomy, 10, 0, 1)
	expect(t, "m/0", d.ask(fleet.Request{Cost: 4}))
	expect(t, "m/1 m/1 m/1 m/1 m/0 m/1 waits", d.admitMany(7)...)

	d = drive(roomy, 8, 0, 1)
	expect(t, "m/0 m/1 waits", d.askMany(3, huge)...) // each fills only its own worker
}

func TestLargeRequestNeedsOneFreePlaceAndThenCountsInFull(t *testing.T) {
	for name, l := range fixed() {
		t.Run(name, func(t *testing.T) {
			d := sized(l, 128)
			small, large, later := d.admitMany(136), d.ask(huge), d.ask(from("b", 1))
			expect(t, "waits waits", large, later)
			d.release(small[0])
			d.release(small[1])
			expect(t, "m/0 waits", large, later)
			d.release(large)
			expect(t, "m/0", later)
		})
	}
}

func TestLargeRequestNeedsNoQueueBesideOthers(t *testing.T) {
	d := sized(queueOf(0), 128)
	expect(t, "m/0 m/0", d.admit(), d.ask(huge))
}

func TestTenantPaysForItsPlacesUntilAReplyTellsTheTokens(t *testing.T) {
	for want, prompt := range map[string]int{"abbbba": 0, "ababab": 200} {
		d := drive(roomy, 3, 0)
		open, large := d.ask(huge), d.askMany(8, fleet.Request{Tenant: "a", Tokens: 200, Cost: 3})
		for _, c := range large {
			c.Charge(prompt, 0)
		}
		told := d.askMany(8, fleet.Request{Tenant: "b", Cost: 3})
		for _, c := range told {
			c.Charge(200, 0)
		}
		if got := d.turns(6, open, append(large, told...)); got != want {
			t.Errorf("with a charged %d: got %s, want %s", prompt, got, want)
		}
	}
}

func TestOutrankedListWaitsUntilAllOfItFitsTheReserve(t *testing.T) {
	d := sized(roomy, 100)
	d.release(d.ask(urgent))
	small, list := d.admitMany(22), d.ask(fleet.Request{Cost: 64})
	expect(t, "waits", list)
	d.release(small[0])
	expect(t, "m/0 waits", list, d.admit())
}

func TestLargeRequestOfALowerBandNeitherStarvesNorShutsOutTheHigher(t *testing.T) {
	for name, l := range fixed() {
		t.Run(name, func(t *testing.T) {
			d := sized(l, 128)
			d.ask(fleet.Request{Priority: 2})
			d.askMany(40, urgent)
			small, large := d.admit(), d.ask(huge)
			expect(t, "m/0 waits", small, large)
			d.release(small)
			expect(t, "m/0", large)
			if slices.ContainsFunc(d.askMany(136-108, fleet.Request{Priority: 2}), (*gate.Call).Waiting) {
				t.Errorf("the highest band waits: %+v", d.usage())
			}
		})
	}
}

func TestMovedListIsNotStarvedByItsOwnBand(t *testing.T) {
	d := drive(roomy, 0, 0, 1)
	d.release(d.ask(urgent))
	list := d.ask(fleet.Request{Cost: 8})
	d.admitMany(100)
	d.askMany(3, urgent) // so that only five of its places come free
	expect(t, "m/1", list)
	expect(t, "m/0", d.move(list, gate.Broken))
}
