package gate_test

import (
	"testing"
	"time"

	"launcherd/internal/fleet"
)

func TestConcurrencyDetectorHoldsEachWorkerToItsNumberWhateverTheMetrics(t *testing.T) {
	l := routing(fleet.RoundRobin)
	l.Detector, l.Concurrency = fleet.Concurrency, 2
	d := drive(l, 0, 0, 1)
	calls := d.admitMany(6)
	for range 20 {
		d.scrape(scrapeEvery, fleet.Sample{Waiting: 100}, 0, 1)
	}
	for range 20 {
		d.scrape(scrapeEvery, fleet.Sample{})
	}
	expect(t, "m/0 m/1 m/0 m/1 waits waits", calls...)
	d.release(calls[1])
	expect(t, "m/1 waits", calls[4:]...) // though it is the other's turn
}

func TestHeadroomIsOnlyForPromptsThatAWorkerHasCached(t *testing.T) {
	for headroom, want := range map[float64]string{0: "m/1 m/1 m/1", 0.5: "m/0 m/0 m/1"} {
		l := routing(fleet.CacheAware)
		l.Detector, l.Concurrency, l.Headroom = fleet.Concurrency, 4, headroom
		d := drive(l, 0, 0, 1)
		warm := fleet.Request{Prefix: prompt(nil, 1, 500)}
		pinned := warm
		pinned.Pin = attempt(0)
		d.askMany(4, pinned)
		d.pass(time.Minute) // for the prompt to be read
		cold := d.ask(fleet.Request{Prefix: prompt(nil, 2, 500), Steered: true})
		if d.Steer(d.now, cold, attempt(0)) {
			t.Error("a cold prompt got headroom")
		}
		d.release(cold)
		expect(t, want, d.askMany(3, warm)...)
	}
}

func utilizing(replicas ...int) *driver {
	l := roomy
	l.Detector = fleet.Utilization
	return drive(l, 0, replicas...)
}

func TestUtilizationDetectorLetsInOnlyWhatKeepsEnginesBelowBothThresholds(t *testing.T) {
	for _, c := range []struct {
		sample fleet.Sample
		want   int // in flight, from 16
	}{
		{fleet.Sample{Running: 11, Waiting: 5, KVUsage: 0.1}, 16},
		{fleet.Sample{Running: 14, Waiting: 2, KVUsage: 0.1}, 19},
		{fleet.Sample{Running: 16, KVUsage: 0.8}, 16},
		{fleet.Sample{Running: 16, KVUsage: 0.7}, 18},
		{fleet.Sample{Running: 16, KVUsage: 0.1}, 24},
	} {
		d := utilizing(0)
		d.admitMany(100)
		if d.scrape(scrapeEvery, c.sample, 0); d.usage().InFlight != c.want {
			t.Errorf("after %+v: %+v", c.sample, d.usage())
		}
	}
}

func TestUtilizationDetectorPassesOverAFullCache(t *testing.T) {
	d := utilizing(0, 1)
	d.Observe(d.now, samples{attempt(0): {Running: 10, KVUsage: 0.9}, attempt(1): {Running: 10, KVUsage: 0.1}})
	expect(t, "m/1 m/1", d.admitMany(2)...)
}

func TestUtilizationDetectorDoesNotShutOnStaleMetrics(t *testing.T) {
	d := utilizing(0)
	d.scrape(scrapeEvery, fleet.Sample{KVUsage: 1}, 0)
	d.admitMany(100)
	saturated := d.usage().InFlight
	for range 12 * time.Second / scrapeEvery {
		d.scrape(scrapeEvery, fleet.Sample{})
	}
	if u := d.usage(); saturated != 1 || u.InFlight != 11 || u.Signal != fleet.SignalStale {
		t.Errorf("%d in flight while saturated, then %+v", saturated, u)
	}
}
