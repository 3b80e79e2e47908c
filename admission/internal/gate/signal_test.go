package gate_test

import (
	"testing"
	"time"

	"launcherd/internal/fleet"
)

func TestG4CeilingIsReachedWithNoMetrics(t *testing.T) {
	d := drive(roomy, 512, 0)
	d.admitMany(600)
	d.pass(2 * time.Second)
	if u := d.usage(); u.InFlight != 512 || u.Signal != fleet.SignalMissing {
		t.Errorf("got %+v", u)
	}
}

func TestG4CeilingIsReachedWhereEnginesShowNoQueue(t *testing.T) {
	for name, l := range map[string]fleet.Limits{"waiting": roomy, "refused": {MaxWaiting: 8}} {
		d := drive(l, 512, 0)
		for range 2 * time.Second / scrapeEvery {
			d.admitMany(600)
			d.scrape(scrapeEvery, fleet.Sample{Running: d.usage().InFlight}, 0)
		}
		if u := d.usage(); u.InFlight != 512 {
			t.Errorf("with the excess %s: %+v", name, u)
		}
	}
}

func TestBacklogDoesNotFloodANewWorker(t *testing.T) {
	d := drive(roomy, 0)
	d.admitMany(5000)
	d.pass(time.Minute)
	d.Route(d.now, fleet.Routes{Serving: []fleet.Route{worker(0, 128)}})
	d.scrape(1900*time.Millisecond, fleet.Sample{Running: 128, Waiting: 8}, 0)
	d.pass(time.Second)
	if u := d.usage(); u.InFlight != 136 {
		t.Errorf("got %+v", u)
	}
}

func TestIdlingLeavesTheSignalFreshAndTheWindowAlone(t *testing.T) {
	d := drive(roomy, 0, 0)
	last, idle := d.admit(), fleet.Sample{GenerationTokens: 7}
	d.scrape(scrapeEvery, idle, 0) // counted by the engine before its reply has ended
	d.release(last)
	for range 10 {
		d.scrape(5*time.Second, idle, 0)
		if u := d.usage(); u.Signal != fleet.SignalFresh || u.Window != 16 {
			t.Fatalf("idle: %+v", u)
		}
	}
	d.pass(4 * time.Second)
	d.admitMany(1000)
	d.scrape(scrapeEvery, fleet.Sample{}) // the burst makes a scrape late
	if u := d.usage(); u.Signal != fleet.SignalFresh || u.InFlight != 16 {
		t.Errorf("after a burst: %+v", u)
	}
}

func TestRepeatedSamplesAreStaleOnlyIfRequestsComplete(t *testing.T) {
	d := drive(roomy, 0, 0)
	calls := d.admitMany(2)
	repeat := func(s fleet.Sample, want fleet.Signal) {
		t.Helper()
		for range 3 * time.Second / scrapeEvery {
			d.scrape(scrapeEvery, s, 0)
		}
		if got := d.usage().Signal; got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	repeat(fleet.Sample{Running: 2}, fleet.SignalFresh) // a long step
	d.release(calls[0])
	repeat(fleet.Sample{Running: 2}, fleet.SignalStale)
	repeat(fleet.Sample{Running: 2, GenerationTokens: 1}, fleet.SignalFresh)
}

func TestSamplesOfWorkersOutsideTheRoutesAreIgnored(t *testing.T) {
	d := drive(roomy, 0, 0)
	d.scrape(scrapeEvery, fleet.Sample{}, 1)
	if got := d.usage().Signal; got != fleet.SignalMissing {
		t.Errorf("got %s", got)
	}
}
