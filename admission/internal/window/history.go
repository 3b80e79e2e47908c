package window

import (
	"time"

	"launcherd/internal/fleet"
)

// A reading is a whole pool at one moment.
type reading struct {
	at               time.Time
	running, waiting float64
	queued           float64 // in all engines, where waiting goes by the shortest queue
	kv               float64 // the mean share of the caches in use
}

// read sums up the samples, taking workers that did not answer to be like the
// rest. The shortest queue stands for every worker's, so that one hung engine
// cannot drag the window down.
func read(now time.Time, samples []fleet.Sample, workers int) reading {
	running, queued, kv, shortest := 0, 0, 0.0, samples[0].Waiting
	for _, s := range samples {
		running += s.Running
		queued += s.Waiting
		kv += s.KVUsage
		shortest = min(shortest, s.Waiting)
	}
	return reading{
		at:      now,
		running: float64(running*workers) / float64(len(samples)),
		waiting: float64(shortest * workers),
		queued:  float64(queued*workers) / float64(len(samples)),
		kv:      kv / float64(len(samples)),
	}
}

// A history is the fewest latest readings that span the hold time, oldest first.
type history []reading

// add appends r. Readings from before a gap say nothing of now, and are dropped.
func (h history) add(r reading) history {
	if len(h) > 0 && r.at.Sub(h[len(h)-1].at) > patience {
		h = nil
	}
	h = append(h, r)
	for len(h) > 1 && h[1:].full() {
		h = h[1:]
	}
	return h
}

func (h history) full() bool { return h[len(h)-1].at.Sub(h[0].at) >= hold }

// standing returns the queue that never went away. A healthy engine often shows
// a long queue in a single reading, between an arrival and its next step.
func (h history) standing() float64 {
	least := h[0].waiting
	for _, r := range h {
		least = min(least, r.waiting)
	}
	return least
}

func (h history) busiest() float64 {
	var most float64
	for _, r := range h {
		most = max(most, r.running)
	}
	return most
}
