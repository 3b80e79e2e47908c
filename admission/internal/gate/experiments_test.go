package gate_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/sim"
)

// A log line of the form "[TABLE] HEADING: CELL | ..." is a row that `make bench` puts in docs/performance.md.

// The overload run of NeMo Curator's gateway, whose own window fell from 64 to 4.
const curatorRows, curatorClients = 2048, 64

const batchRow = "[batch] Settings: %s | Throughput: %.1f%% of that | Engine queue: %.1f | Last window: %d | 429s: %d"

func curator(r *rig) (rowsPerSecond float64, tr *trace) {
	r.lengths = around(300, 60)
	r.start(1)
	tr = r.record()
	return curatorRows / r.batch(curatorRows, curatorClients).Seconds(), tr
}

func TestSimulatedCuratorRunKeepsItsThroughputAndItsWindow(t *testing.T) {
	bare, bareTrace := curator(newBareRig(sim.Small()))
	t.Logf("[batch] Settings: No admission | Throughput: %.1f requests/s | Engine queue: %.1f", bare, bareTrace.engineQueue())
	for _, threshold := range []int{8, 4} {
		for _, hideSlots := range []bool{false, true} {
			l := roomy
			l.MaxWaiting = threshold
			r := newRig(sim.Small(), l)
			r.hideSlots = hideSlots
			rate, tr := curator(r)
			window := r.gate.Usage(r.now()).Window
			settings := fmt.Sprintf("`max_waiting_requests = %d`", threshold)
			if hideSlots {
				settings += ", slots unknown"
			}
			t.Logf(batchRow, settings, 100*rate/bare, tr.engineQueue(), window, r.refused)
			if r.done != curatorRows || r.refused > 0 || rate < 0.97*bare || tr.engineQueue() > 2*float64(threshold) || window < 16 {
				t.Error("want every row, no refusal, 97% of bare, an engine queue within twice the threshold and a window of 16")
			}
		}
	}
}

func TestSimulatedCuratorRunCompletesOnRefusalsAlone(t *testing.T) {
	bare, _ := curator(newBareRig(sim.Small()))
	r := newRig(sim.Small(), fleet.Limits{MaxWaiting: 8})
	rate, tr := curator(r)
	window := r.gate.Usage(r.now()).Window
	t.Logf(batchRow, "`max_requests = 0`, and clients honour `Retry-After`", 100*rate/bare, tr.engineQueue(), window, r.refused)
	if r.done != curatorRows || r.refused == 0 || window < 16 {
		t.Errorf("%d rows done; want all, some refusals and a window of 16", r.done)
	}
}

// warmUp is left out of a flood's figures.
const warmUp = 20 * time.Second

// A flood is a steady overload. Its peak is what the engines do with no admission.
type flood struct {
	name    string
	rate    float64 // arrivals per second
	workers int
	profile sim.Profile
	seconds int // measured
	setUp   func(*rig)
	views   []view
}

// A view is what the gate gets to know during a flood, and what it must make of that.
type view struct {
	name     string
	setUp    func(*rig)
	signal   fleet.Signal // fresh throughout, or else seen at some time
	maxQueue float64      // the most that the mean engine queue may be
}

var (
	sound        = view{"sound metrics", asIs, fleet.SignalFresh, 16}
	slotsUnknown = view{"slots unknown", func(r *rig) { r.hideSlots = true }, fleet.SignalFresh, 16}
	late         = view{"metrics 5 s late", delay(5 * time.Second), fleet.SignalFresh, 32}
	outage       = view{"no metrics for 30 s", silence(30*time.Second, time.Minute), fleet.SignalStale, 24}
	blind        = view{"no metrics ever", silence(0, time.Hour), fleet.SignalMissing, 3 * 128}
	frozen       = view{"metrics frozen for 30 s", freeze(30*time.Second, time.Minute), fleet.SignalStale, 24}
	frozenIdle   = view{"metrics frozen at idle", freeze(1, time.Hour), fleet.SignalStale, 128}
	oneSilent    = view{"one worker silent", silenceFirstWorker, fleet.SignalFresh, 16}
)

var floods = []flood{
	{"2x load", 100, 1, sim.H100(), 60, asIs, []view{sound, slotsUnknown, late, outage, blind, frozen, frozenIdle}},
	{"10x load", 500, 1, sim.H100(), 60, asIs, []view{sound, late, outage}},
	{"slots 128, 48, 128", 100, 1, sim.H100(), 100, shrinkAndGrow, []view{sound}},
	{"four workers", 400, 4, sim.H100(), 20, asIs, []view{sound, oneSilent}},
	{"workers 1, 3, 2", 300, 1, sim.H100(), 40, joinAndLeave, []view{sound}},
	{"identical lengths", 100, 1, sim.H100(), 60, lengths(func(*rand.Rand) (int, int) { return 512, 128 }), []view{sound}},
	{"KV-bound", 40, 1, smallCache(), 100, lengths(around(1200, 200)), []view{sound}},
	{"prefill-bound", 75, 1, sim.H100(), 60, lengths(around(2000, 30)), []view{sound}},
	{"very short requests", 1400, 1, sim.H100(), 10, lengths(around(64, 1)), []view{sound}},
	{"one-second steps", 3, 1, sim.Slow(), 600, lengths(around(200, 32)), []view{sound, slotsUnknown}},
}

func TestSimulatedFloodKeepsPeakThroughputAndAShortEngineQueue(t *testing.T) {
	heavy(t)
	l := roomy
	l.QueueRequests = 200
	for _, f := range floods {
		t.Run(f.name, func(t *testing.T) {
			peak, bare := f.run(newBareRig(f.profile))
			t.Logf("no admission: %.1f requests/s, engine queue %.0f", peak, bare.engineQueue())
			for _, v := range f.views {
				r := newRig(f.profile, l)
				v.setUp(r)
				rate, tr := f.run(r)
				t.Logf("[floods] Case: %s | The gate has: %s | Peak, requests/s: %.1f | Share of peak: %.1f%% | Engine queue: %.1f | Window: %d to %d",
					f.name, v.name, peak, 100*rate/peak, tr.engineQueue(), tr.low, tr.high)
				if rate < 0.97*peak || tr.engineQueue() > v.maxQueue {
					t.Errorf("want 97%% of peak and an engine queue within %v", v.maxQueue)
				}
				if !tr.signals[v.signal] || v.signal == fleet.SignalFresh && len(tr.signals) > 1 {
					t.Errorf("saw signals %v, want %s", tr.signals, v.signal)
				}
			}
		})
	}
}

// run returns completions per second and a trace, both from after the warm-up.
func (f flood) run(r *rig) (float64, *trace) {
	f.setUp(r)
	r.start(f.workers)
	r.flood(f.rate)
	r.clock.Run(warmUp)
	before, tr := r.done, r.record()
	r.clock.Run(warmUp + time.Duration(f.seconds)*time.Second)
	return float64(r.done-before) / float64(f.seconds), tr
}

func TestSimulatedLoadBelowCapacityIsNeverRefused(t *testing.T) {
	l := roomy
	l.QueueRequests = 200
	r := newRig(sim.H100(), l)
	r.start(1)
	r.flood(0.8 * 48)
	r.clock.Run(time.Minute)
	if r.refused > 0 || r.done < 2000 {
		t.Errorf("%d done, %d refused", r.done, r.refused)
	}
}

func asIs(*rig) {}

func lengths(f func(*rand.Rand) (int, int)) func(*rig) { return func(r *rig) { r.lengths = f } }

func smallCache() sim.Profile {
	p := sim.H100()
	p.KVTokens = 50_000
	return p
}

// shrinkAndGrow changes the engine's slots without telling the gate.
func shrinkAndGrow(r *rig) {
	r.clock.After(50*time.Second, func() { r.engines[r.serving[0].Attempt].SetMaxSeqs(48) })
	r.clock.After(85*time.Second, func() { r.engines[r.serving[0].Attempt].SetMaxSeqs(128) })
}

func joinAndLeave(r *rig) {
	r.clock.After(30*time.Second, func() { r.scale(3) })
	r.clock.After(45*time.Second, func() { r.scale(2) })
}

func delay(by time.Duration) func(*rig) {
	return func(r *rig) {
		var past []samples
		r.distort = func(now samples) samples {
			past = append(past, now)
			return past[max(0, len(past)-1-int(by/scrapeEvery))]
		}
	}
}

func silence(from, to time.Duration) func(*rig) {
	return func(r *rig) {
		r.distort = func(now samples) samples {
			if r.between(from, to) {
				return nil
			}
			return now
		}
	}
}

func freeze(from, to time.Duration) func(*rig) {
	return func(r *rig) {
		var last samples
		r.distort = func(now samples) samples {
			if !r.between(from, to) {
				last = now
			}
			return last
		}
	}
}

func silenceFirstWorker(r *rig) {
	r.distort = func(now samples) samples {
		delete(now, r.serving[0].Attempt)
		return now
	}
}
