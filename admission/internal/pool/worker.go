package pool

import (
	"slices"
	"sync/atomic"
	"time"

	"launcherd/admission/internal/prefix"
	"launcherd/internal/fleet"
)

// rest is how long an unreachable worker is passed over. A dead worker is
// always the least loaded, and would otherwise be sent the whole queue before
// the launcher hears of its death.
const rest = time.Second

// A Worker is one attempt, as admission sees it.
type Worker struct {
	route      fleet.Route
	open       map[*Claim]struct{}
	load       int    // the weight of open
	turn       uint64 // the pool's count of claims when it was last picked
	restsUntil time.Time

	index    prefix.Index
	prefill  prefill
	kvTokens int64 // the size of its cache; zero until it tells

	sample    fleet.Sample // the last one
	sampledAt time.Time    // when one could last be believed
	live      bool         // sample is of the last round, and can be believed
	served    bool         // it has completed a request that sample does not show

	progressed atomic.Bool // the one field that needs no lock
}

// Route returns where the worker is.
func (w *Worker) Route() fleet.Route { return w.route }

// Progress notes that the worker has produced something. It is called for every
// token, so all but the first since Progressed only read.
func (w *Worker) Progress() {
	if !w.progressed.Load() {
		w.progressed.Store(true)
	}
}

// Served notes that the worker completed a request.
func (w *Worker) Served() { w.served = true }

// Unreachable notes that the worker could not be connected to.
func (w *Worker) Unreachable(now time.Time) { w.restsUntil = now.Add(rest) }

func (w *Worker) rests(now time.Time) bool { return now.Before(w.restsUntil) }

// suits reports whether c may be sent to w, room aside. A pinned request has no
// other worker to go to, so it tries a resting one once before it waits.
func (w *Worker) suits(now time.Time, c *Claim) bool {
	if c.Pinned() {
		return c.Request.Pin == w.route.Attempt && (!c.Moved || !w.rests(now))
	}
	return !w.rests(now) && !slices.Contains(c.Avoid, w.route.Attempt)
}

func (w *Worker) loadBeside(c *Claim) int {
	if c.worker == w {
		return w.load - c.Weight
	}
	return w.load
}

// observe records s and reports whether it is live. A repeated sample is no
// fault by itself, since an engine may be idle or in a long step. It is frozen
// if a request has completed and still no gauge or counter has moved.
func (w *Worker) observe(s fleet.Sample) bool {
	if s.KVTokens > 0 {
		w.kvTokens = s.KVTokens
	}
	frozen := w.served && s == w.sample
	// An idle worker is let off: the sample may have counted its last request
	// just before the reply ended, and nothing will move it again.
	w.sample, w.served = s, frozen && len(w.open) > 0
	return !frozen
}
