package window

import (
	"time"

	"launcherd/internal/fleet"
)

// How unknown slots are found.
const (
	probe = 1.25             // until engines are seen full, they are taken to run this much more than they have
	proof = 3 * time.Second  // of a standing queue at the most that they have run, which shows them full
	trust = 20 * time.Second // that holds for this long for each slot of a worker: a low mark is the likelier mistake
)

// A capacity is what the readings say of how much the engines can run. None of
// it falls because the engines were given less, so holding requests back by it
// cannot ratchet it down.
type capacity struct {
	fit     float64 // sequences like those running that would fill the KV caches; zero if not known
	transit float64 // sequences on their way to or from an engine, which take no slot

	most      float64   // that have run at once
	fullSince time.Time // the start of an unbroken standing queue at about that number
	fullUntil time.Time // how long that number is taken for the slots
}

func (c *capacity) observe(r reading, standing bool, workers int, round Round) {
	if c.fit = 0; r.kv > 0 {
		c.fit = r.running / r.kv
	}
	// More than completed in a round are not in transit: the gauges are late.
	unseen := min(max(float64(round.Open)-r.running-r.queued, 0), float64(round.Completed))
	c.transit += (unseen - c.transit) / 8

	switch {
	case r.running > c.most:
		c.most, c.fullSince, c.fullUntil = r.running, time.Time{}, time.Time{}
	case !standing || r.running < beta*c.most:
		c.fullSince = time.Time{}
	case c.fullSince.IsZero():
		c.fullSince = r.at
	case r.at.Sub(c.fullSince) >= proof:
		c.fullUntil = r.at.Add(time.Duration(c.most / float64(workers) * float64(trust)))
	}
}

func (c *capacity) scale(by float64) {
	c.fit, c.transit, c.most = c.fit*by, c.transit*by, c.most*by
}

// Capacity estimates how many sequences can be open before one has to wait in an engine.
func (w *Window) Capacity(now time.Time) float64 {
	c, slots := &w.capacity, float64(w.size.Slots)
	switch {
	case slots > 0:
	case now.Before(c.fullUntil):
		slots = c.most
	case w.signal != fleet.SignalFresh || w.limits.Detector == fleet.Concurrency:
		slots = float64(w.Limit(now))
	default:
		slots = max(probe*c.most+float64(w.size.Workers), w.start())
	}
	if w.signal == fleet.SignalFresh {
		fit := c.fit
		if w.limits.Detector == fleet.Utilization { // its window shuts before the caches are full
			fit *= w.limits.KVUsage
		}
		if fit > 0 {
			slots = min(slots, fit)
		}
		slots += c.transit
	}
	return min(slots, w.ceiling())
}
